package pubsub

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
)

// MaxFrame is the size of the largest frame, in bytes. It is EVE's own limit.
const MaxFrame = 65534

// The verbs.
const (
	request  = "request"
	hello    = "hello"
	update   = "update"
	remove   = "delete"
	complete = "complete"
)

// frame is one packet: a verb, a topic's name, and what the verb takes, with a
// space between them.
type frame struct {
	verb, topic string
	// key is that of an update or a delete, and value that of an update.
	key   string
	value []byte
}

var errTooLarge = fmt.Errorf("a frame is over the limit of %d bytes", MaxFrame)

// parseFrame passes over the words of verbs that it does not know. Its errors
// quote nothing, as a record may hold a secret.
func parseFrame(packet []byte) (f frame, err error) {
	if len(packet) > MaxFrame {
		return f, errTooLarge
	}
	words := bytes.Split(packet, []byte(" "))
	if len(words) < 2 {
		return f, errors.New("a frame names no topic")
	}
	f.verb, f.topic = string(words[0]), string(words[1])
	wanted, hasKey := map[string]int{update: 4, remove: 3}[f.verb]
	if !hasKey {
		return f, nil
	}
	if len(words) != wanted {
		return frame{}, fmt.Errorf("a frame with %s has %d words, not %d", f.verb, len(words), wanted)
	}
	key, err := base64.StdEncoding.AppendDecode(nil, words[2])
	if f.key = string(key); err == nil && f.verb == update {
		f.value, err = base64.StdEncoding.AppendDecode(nil, words[3])
	}
	if err != nil {
		return frame{}, fmt.Errorf("a frame with %s: %w", f.verb, err)
	}
	return f, nil
}

func (f frame) encode() []byte {
	packet := []byte(f.verb + " " + f.topic)
	if f.verb == update || f.verb == remove {
		packet = base64.StdEncoding.AppendEncode(append(packet, ' '), []byte(f.key))
	}
	if f.verb == update {
		packet = base64.StdEncoding.AppendEncode(append(packet, ' '), f.value)
	}
	return packet
}
