// Command pause holds a pod's namespaces open, in the lab's sandbox image.
package main

import (
	"os"
	"os/signal"
	"syscall"
)

func main() {
	// kubeadm's upgrade check runs "pause -v" and expects it to exit.
	if len(os.Args) > 1 {
		return
	}
	// With SIGCHLD ignored, the kernel reaps the orphans of a shared PID namespace.
	signal.Ignore(syscall.SIGCHLD)
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	<-stop
}
