package vnc

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"

	"github.com/prometheus/procfs"
)

// checkUser lets in root, this process's user, and the user who has started it with sudo.
// A console is full access to its machine, and a loopback port is open to every user of the host.
func checkUser(client net.Conn) error {
	uid, err := ownerOf(client.RemoteAddr().String(), client.LocalAddr().String())
	if err != nil {
		return err
	}
	if !slices.Contains([]string{"0", strconv.Itoa(os.Geteuid()), os.Getenv("SUDO_UID")}, strconv.FormatUint(uid, 10)) {
		return fmt.Errorf("refused a client of the user %d", uid)
	}
	return nil
}

// ownerOf returns the user whose socket on this host leads from one address to another.
func ownerOf(from, to string) (uid uint64, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	sockets, err := proc.NetTCP() //nolint:staticcheck // Its replacement needs the sock_diag modules, which a host may lack.
	// A host may have no IPv6.
	mapped, _ := proc.NetTCP6() //nolint:staticcheck // Its replacement needs the sock_diag modules, which a host may lack.
	for _, s := range append(sockets, mapped...) {
		// One that has been closed has no inode, and shows as root's.
		if s.Inode != 0 && fmt.Sprint(s.LocalAddr, ":", s.LocalPort) == from && fmt.Sprint(s.RemAddr, ":", s.RemPort) == to {
			return s.UID, nil
		}
	}
	return 0, errors.Join(errors.New("refused a client whose user is not known"), err)
}
