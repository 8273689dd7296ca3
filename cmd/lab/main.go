// Command lab runs isolated Linux hosts on this machine, for testing kubetend.
package main

import (
	"os"

	"github.com/kubetend/kubetend/internal/lab/labcli"
)

func main() {
	os.Exit(labcli.Run(os.Args[1:]))
}
