package duty

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/addon/vnc"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/eve/overlay"
)

// ConsoleFile is there while one of EVE's agents wants a machine's console.
const ConsoleFile = "/run/edgeview/VncParams/vmiVNC.run"

const consolePause = 500 * time.Millisecond

type consoleRequest struct {
	VMIName string
	VNCPort uint16
	// CallerPID, if set, is the process with which the request ends.
	CallerPID int
}

// OfferConsoles serves the requests in file until ctx is done. It calls report with each failure,
// and with nil on success.
func (d *Duties) OfferConsoles(ctx context.Context, file string, report func(error)) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		request, err := readRequest(file)
		if err == nil {
			err = d.offer(ctx, file, request, func() { report(nil) })
		} else if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		report(err)
	}, consolePause)
}

func readRequest(file string) (r consoleRequest, err error) {
	data, err := config.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err == nil && (len(validation.IsDNS1123Subdomain(r.VMIName)) > 0 || r.VNCPort == 0) {
		err = errors.New("it needs a VMIName and a VNCPort")
	}
	if err != nil {
		return consoleRequest{}, fmt.Errorf("read %s: %w", file, err)
	}
	return r, nil
}

// offer serves one console until the request changes or is removed, or its caller exits.
func (d *Duties) offer(ctx context.Context, file string, request consoleRequest, listening func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stands := func() bool {
		now, err := readRequest(file)
		return err == nil && now == request
	}
	if request.CallerPID > 0 {
		alive, release, err := vnc.WhileAlive(ctx, request.CallerPID)
		// Remove a dead caller's request, which would keep the agents from making another.
		if errors.Is(err, unix.ESRCH) && stands() {
			return durable.Remove(file)
		} else if err != nil {
			return err
		}
		defer release()
		ctx = alive
	}
	access, err := d.access(ctx)
	if err != nil {
		return err
	}
	console, err := vnc.NewConsole(access, overlay.AppNamespace, request.VMIName)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", request.VNCPort))
	if err != nil {
		return fmt.Errorf("offer the console of %s: %w", request.VMIName, err)
	}
	listening()
	cluster := d.node.State().Cluster.Instance
	go wait.UntilWithContext(ctx, func(context.Context) {
		// The credentials end with the cluster.
		if !stands() || d.node.State().Cluster.Instance != cluster {
			cancel()
		}
	}, consolePause)
	return console.Serve(ctx, listener, d.warn)
}
