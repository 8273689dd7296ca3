// Package registry reaches image registries the way a node's runtime is set up
// to: mirrors first, each with its own credentials and authority, through the proxy.
package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/distribution/reference"

	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
	"github.com/kubetend/kubetend/internal/config"
)

const probeTimeout = 8 * time.Second

// Client talks to registries. It is safe for concurrent use.
type Client struct {
	base       *http.Transport
	configured map[string][]*endpoint
}

// New returns a client with the config's registries and proxy.
func New(cfg config.Config) (*Client, error) {
	c := &Client{base: cfg.Transport(), configured: map[string][]*endpoint{}}
	for host, registry := range cfg.Registries {
		var endpoints []*endpoint
		for i, mirror := range registry.Mirrors {
			e, err := mirrorEndpoint(c.base, host, mirror)
			if err != nil {
				return nil, fmt.Errorf("mirror %d of registry %s: %w", i+1, host, err)
			}
			endpoints = append(endpoints, e)
		}
		e, err := ownEndpoint(c.base, host, registry.Access)
		if err != nil {
			return nil, fmt.Errorf("registry %s: %w", host, err)
		}
		c.configured[host] = append(endpoints, e)
	}
	return c, nil
}

// Pullable reports whether a mirror or the registry has the image. It waits a
// few seconds for each, and its error says what each answered.
func (c *Client) Pullable(ctx context.Context, ref string) error {
	return c.fromFirstEndpoint(ctx, ref, func(e *endpoint, image reference.Named) error {
		probe, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		err := e.head(probe, image)
		if err != nil && probe.Err() != nil && ctx.Err() == nil {
			return fmt.Errorf("no answer within %s", probeTimeout)
		}
		return err
	})
}

// Image finds the image for Linux on arch. Its layers are pulled when they are
// read, for as long as ctx lasts.
func (c *Client) Image(ctx context.Context, ref, arch string) (ociarchive.Image, error) {
	var found ociarchive.Image
	err := c.fromFirstEndpoint(ctx, ref, func(e *endpoint, image reference.Named) (err error) {
		found, err = e.image(ctx, image, arch)
		return err
	})
	return found, err
}

func (c *Client) fromFirstEndpoint(ctx context.Context, ref string, try func(*endpoint, reference.Named) error) error {
	image, err := reference.ParseDockerRef(ref)
	if err != nil {
		return fmt.Errorf("%.200q is not an image name: %w", ref, err)
	}
	host := reference.Domain(image)
	endpoints, ok := c.configured[host]
	if !ok {
		e, err := ownEndpoint(c.base, host, config.Access{})
		if err != nil {
			return fmt.Errorf("registry %s: %w", host, err)
		}
		endpoints = []*endpoint{e}
	}
	var answers []string
	for _, e := range endpoints {
		err := try(e, image)
		if err == nil {
			return nil
		}
		answers = append(answers, fmt.Sprintf("%s: %v", e, brief(err)))
		if ctx.Err() != nil {
			break
		}
	}
	return errors.New(image.String() + ": " + strings.Join(answers, "; "))
}
