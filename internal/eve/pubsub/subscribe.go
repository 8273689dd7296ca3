package pubsub

import (
	"context"
	"net"
	"time"
)

// Follow calls seen with the record until ctx is done, even if the record has not changed. It
// subscribes to the publisher's socket. While the socket does not answer, it reads the file instead,
// and redials after each pause.
func (t Topic) Follow(ctx context.Context, pause time.Duration, seen func(Reading)) {
	for {
		reading := Reading{Err: t.listen(ctx, seen)}
		if ctx.Err() != nil {
			return
		}
		if reading.Err == nil {
			reading = t.ReadFile()
		}
		seen(reading)
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// listen returns nil once there is no publisher to listen to, and an error if it
// sends what cannot be understood.
func (t Topic) listen(ctx context.Context, seen func(Reading)) error {
	conn, ok := t.subscribe(ctx)
	if !ok {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	// The spare byte shows a packet that has been cut to fit.
	buffer, told := make([]byte, MaxFrame+1), false
	for size, err := conn.Read(buffer); err == nil; size, err = conn.Read(buffer) {
		f, err := parseFrame(buffer[:size])
		switch {
		case err != nil:
			return err
		case f.topic != t.Name:
		case f.verb == update && f.key == recordKey:
			told = true
			seen(Reading{Data: append([]byte{}, f.value...)})
		case f.verb == remove && f.key == recordKey:
			told = true
			seen(Reading{Absent: true})
		case f.verb == complete:
			if err := conn.SetDeadline(time.Time{}); err != nil {
				return err
			}
			// A publisher that has only just started may not have its record yet.
			if !told {
				seen(t.ReadFile())
			}
		}
	}
	return nil
}

// subscribe reports false if no publisher takes the request.
func (t Topic) subscribe(ctx context.Context) (net.Conn, bool) {
	conn, err := (&net.Dialer{Timeout: ioTimeout}).DialContext(ctx, network, t.socket())
	if err != nil {
		return nil, false
	}
	if err = conn.SetDeadline(time.Now().Add(ioTimeout)); err == nil {
		_, err = conn.Write(frame{verb: request, topic: t.Name}.encode())
	}
	if err != nil {
		conn.Close()
	}
	return conn, err == nil
}
