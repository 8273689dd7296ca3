package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
)

// The errors of a client that cannot reach the daemon.
var (
	ErrNoDaemon = errors.New("the kubetend daemon is not running")
	ErrLost     = errors.New("the daemon went away; it resumes unfinished work when it is back")
)

// Client talks to the daemon.
type Client struct{ http *http.Client }

// NewClient returns a client of the socket at path.
func NewClient(path string) *Client {
	return &Client{&http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dial(ctx, path)
		},
	}}}
}

// dial retries while the socket's backlog is full, which means that the daemon is busy and not gone.
// Before Linux 5.4, the backlog holds only 128 connections.
func dial(ctx context.Context, path string) (net.Conn, error) {
	// net/http does not cancel a dial when its request ends.
	ctx, cancel := context.WithTimeout(ctx, ioTimeout)
	defer cancel()
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if !errors.Is(err, syscall.EAGAIN) {
			return conn, err
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", err, ctx.Err())
		}
	}
}

// Status returns the node's status. With fresh, the daemon probes first.
func (c *Client) Status(ctx context.Context, fresh bool) (status Status, err error) {
	err = stream(ctx, c, http.MethodGet, fmt.Sprint(statusPath, "?fresh=", fresh), nil, func(s Status) bool {
		status = s
		return false
	})
	return status, err
}

// Events calls each with past events, and with follow also with new ones, until each returns false.
func (c *Client) Events(ctx context.Context, follow bool, each func(event.Event) bool) error {
	return stream(ctx, c, http.MethodGet, fmt.Sprint(eventsPath, "?follow=", follow), nil, each)
}

// Report adds an event to the daemon's.
func (c *Client) Report(ctx context.Context, e event.Event) error {
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return stream(ctx, c, http.MethodPost, eventsPath, body, func(struct{}) bool { return false })
}

// Submit sends a request and returns once it is accepted.
func (c *Client) Submit(ctx context.Context, request Request) error {
	return c.request(ctx, request, func(u Update) bool { return !u.Accepted })
}

// Follow sends a request and follows it to its end.
func (c *Client) Follow(ctx context.Context, request Request, each func(event.Event)) (result Result, err error) {
	err = c.request(ctx, request, func(u Update) bool {
		if u.Event != nil {
			each(*u.Event)
		}
		if u.Result != nil {
			result = *u.Result
		}
		return u.Result == nil
	})
	return result, err
}

func (c *Client) request(ctx context.Context, request Request, more func(Update) bool) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	wanting := true
	err = stream(ctx, c, http.MethodPost, requestsPath, body, func(u Update) bool {
		wanting = more(u)
		return wanting
	})
	if err == nil && wanting {
		return ErrLost
	}
	return err
}

func stream[T any](ctx context.Context, c *Client, method, path string, body []byte, more func(T) bool) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://kubetend"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return explain(ctx, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, err := io.ReadAll(io.LimitReader(response.Body, maxRequestSize))
		return errors.Join(fmt.Errorf("the daemon (%s) refused: %s", response.Header.Get(versionHeader), strings.TrimSpace(string(text))), err)
	}
	for decoder := json.NewDecoder(response.Body); ; {
		var value T
		switch err := decoder.Decode(&value); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return explain(ctx, err)
		case !more(value):
			return nil
		}
	}
}

func explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return ErrNoDaemon
	case errors.Is(err, fs.ErrPermission):
		return errors.New("only root can talk to the daemon; use sudo")
	default:
		return fmt.Errorf("%w (%w)", ErrLost, err)
	}
}
