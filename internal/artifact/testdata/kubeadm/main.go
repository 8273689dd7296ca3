// This program answers the two questions that making a bundle puts to kubeadm.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/kubetend/kubetend/internal/base/release"
)

func main() {
	args := strings.Join(os.Args[1:], " ")
	if args == "version --output=short" {
		fmt.Println(release.NewestKubernetes)
		return
	}
	cluster := struct{ ImageRepository, KubernetesVersion string }{ImageRepository: "registry.k8s.io"}
	file, ok := strings.CutPrefix(args, "config images list --config=")
	if !ok {
		log.Fatalf("unexpected arguments: %s", args)
	}
	data, err := os.ReadFile(file)
	first, _, _ := strings.Cut(string(data), "\n---\n")
	if err != nil || json.Unmarshal([]byte(first), &cluster) != nil {
		log.Fatalf("cannot read %s", file)
	}
	fmt.Printf("%[1]s/kube-apiserver:%s\n%[1]s/pause:3.10\n", cluster.ImageRepository, cluster.KubernetesVersion)
}
