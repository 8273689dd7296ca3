package cri

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubetend/kubetend/internal/base/delay"
)

// The bounds on a single call.
const (
	queryTimeout    = 10 * time.Second
	changeTimeout   = time.Minute
	transferTimeout = time.Hour // a large image over a thin link, or onto an SD card
)

const (
	pollInterval   = 50 * time.Millisecond
	maxMessageSize = 16 << 20
)

// Client talks to a runtime. It is safe for concurrent use, but EnsureImages
// and Unpin must be called one at a time.
type Client struct {
	target  Runtime
	conn    *grpc.ClientConn
	runtime runtimeapi.RuntimeServiceClient
	images  runtimeapi.ImageServiceClient
}

// Dial returns a client that connects at its first call, and again soon after
// the runtime restarts.
func Dial(r Runtime) (*Client, error) {
	if !strings.HasPrefix(r.Endpoint, "unix:///") {
		return nil, fmt.Errorf("runtime endpoint %q is not of the form unix:///path", r.Endpoint)
	}
	conn, err := grpc.NewClient(r.Endpoint,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.6, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: queryTimeout,
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageSize)),
		grpc.WithUnaryInterceptor(boundCall),
	)
	if err != nil {
		return nil, fmt.Errorf("runtime endpoint %q: %w", r.Endpoint, err)
	}
	return &Client{
		target:  r,
		conn:    conn,
		runtime: runtimeapi.NewRuntimeServiceClient(conn),
		images:  runtimeapi.NewImageServiceClient(conn),
	}, nil
}

// boundCall gives every call a deadline, so that a frozen runtime holds nobody up for good.
func boundCall(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	timeout := changeTimeout
	switch name := method[strings.LastIndexByte(method, '/')+1:]; {
	case name == "PullImage", name == "Apply":
		timeout = transferTimeout
	case name == "Version", strings.HasSuffix(name, "Status"), strings.HasPrefix(name, "List"):
		timeout = queryTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return invoke(ctx, method, req, reply, conn, opts...)
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// Healthy returns nil if the runtime says that it can run containers.
func (c *Client) Healthy(ctx context.Context) error {
	resp, err := c.runtime.Status(ctx, &runtimeapi.StatusRequest{})
	if err != nil {
		return fmt.Errorf("ask %s for its status: %w", c.target.Kind, err)
	}
	for _, condition := range resp.GetStatus().GetConditions() {
		if condition.GetType() != runtimeapi.RuntimeReady {
			continue
		}
		if condition.GetStatus() {
			return nil
		}
		return fmt.Errorf("%s is not ready: %s: %s", c.target.Kind, condition.GetReason(), condition.GetMessage())
	}
	return fmt.Errorf("%s does not say whether it is ready", c.target.Kind)
}

// CgroupDriver returns the driver that the runtime uses, "systemd" or
// "cgroupfs", or "" if it does not tell.
func (c *Client) CgroupDriver(ctx context.Context) (string, error) {
	resp, err := c.runtime.RuntimeConfig(ctx, &runtimeapi.RuntimeConfigRequest{})
	if err != nil && status.Code(err) != codes.Unimplemented {
		return "", fmt.Errorf("ask %s for its cgroup driver: %w", c.target.Kind, err)
	}
	if linux := resp.GetLinux(); linux != nil {
		return driverName(linux.GetCgroupDriver() == runtimeapi.CgroupDriver_SYSTEMD), nil
	}
	live, err := c.liveConfig(ctx)
	if err != nil {
		return "", err
	}
	handler, ok := live.Containerd.Runtimes[live.Containerd.DefaultRuntimeName]
	if !ok {
		return "", nil
	}
	return driverName(handler.Options.SystemdCgroup), nil
}

func driverName(systemd bool) string {
	if systemd {
		return "systemd"
	}
	return "cgroupfs"
}

// CNIDirs returns where the runtime looks for CNI plugins and their configs, if it tells.
func (c *Client) CNIDirs(ctx context.Context) (plugins []string, configs string, err error) {
	live, err := c.liveConfig(ctx)
	if live.CNI.BinDir != "" {
		return []string{live.CNI.BinDir}, live.CNI.ConfDir, err
	}
	return live.CNI.BinDirs, live.CNI.ConfDir, err
}

// liveConfig is the part of a runtime's verbose status that kubetend reads.
// The rest may hold registry passwords.
type liveConfig struct {
	SandboxImage string `json:"sandboxImage"`
	Root         string `json:"containerdRootDir"`
	CNI          struct {
		BinDir  string   `json:"binDir"`
		BinDirs []string `json:"binDirs"`
		ConfDir string   `json:"confDir"`
	} `json:"cni"`
	Containerd struct {
		DefaultRuntimeName string `json:"defaultRuntimeName"`
		Runtimes           map[string]struct {
			Options runcOptions `json:"options"`
		} `json:"runtimes"`
	} `json:"containerd"`
}

func (c *Client) liveConfig(ctx context.Context) (liveConfig, error) {
	var live liveConfig
	resp, err := c.runtime.Status(ctx, &runtimeapi.StatusRequest{Verbose: true})
	if text := resp.GetInfo()["config"]; text != "" {
		err = json.Unmarshal([]byte(text), &live)
	}
	if err != nil {
		return liveConfig{}, fmt.Errorf("ask %s for its settings: %w", c.target.Kind, err)
	}
	return live, nil
}

// await polls until check passes. When time is up it returns check's last complaint.
func await(ctx context.Context, limit time.Duration, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if stop := delay.Sleep(ctx, pollInterval); stop != nil {
			return errors.Join(err, stop)
		}
	}
}
