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
	if file, ok := strings.CutPrefix(args, "config images list --config="); ok {
		data, err := os.ReadFile(file)
		if err != nil || json.Unmarshal(data, &cluster) != nil {
			log.Fatalf("cannot read %s", file)
		}
	} else if cluster.KubernetesVersion, ok = strings.CutPrefix(args, "config images list --kubernetes-version="); !ok {
		log.Fatalf("unexpected arguments: %s", args)
	}
	fmt.Printf("%[1]s/kube-apiserver:%s\n%[1]s/pause:3.10\n", cluster.ImageRepository, cluster.KubernetesVersion)
}
