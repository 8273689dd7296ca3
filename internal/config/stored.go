package config

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
)

// This file keeps a stored config and its digest stable across kubetend releases.

// UnmarshalJSON gives a stored config the defaults of the keys that were added since.
// It would otherwise differ from its own file, which the node would take for a change.
func (c *Config) UnmarshalJSON(data []byte) error {
	type fieldsOnly Config
	if err := json.Unmarshal(data, (*fieldsOnly)(c)); err != nil || c.APIVersion == "" {
		return err
	}
	*c = addedDefaults()
	return json.Unmarshal(data, (*fieldsOnly)(c))
}

// UnmarshalJSON undoes any indentation that the documents were stored with.
func (d *Documents) UnmarshalJSON(data []byte) error {
	type fieldsOnly Documents
	return json.Unmarshal(encode(json.RawMessage(data)), (*fieldsOnly)(d))
}

// Digest identifies the config's content, secrets included. It does not depend on
// how the files were spelled or split, nor on added keys that are at their defaults.
func (c Config) Digest() string {
	c.Origin = Origin{}
	added := without(encode(addedDefaults()), encode(Config{}))
	sum := sha256.Sum256(without(encode(c), added))
	return hex.EncodeToString(sum[:])
}

// without removes from value the parts that are equal in other, and returns nil if nothing is
// left. Unlike [Beyond] it keeps the order of the keys, on which stored digests depend.
func without(value, other json.RawMessage) json.RawMessage {
	var shared map[string]json.RawMessage
	if bytes.Equal(value, other) {
		return nil
	}
	if json.Unmarshal(other, &shared) != nil || value[0] != '{' {
		return value
	}
	var members [][]byte
	decoder := json.NewDecoder(bytes.NewReader(value))
	// The value comes from encode, so it can be read.
	for _, _ = decoder.Token(); decoder.More(); {
		var member json.RawMessage
		key, _ := decoder.Token()
		_ = decoder.Decode(&member)
		if member = without(member, shared[fmt.Sprint(key)]); member != nil {
			members = append(members, fmt.Appendf(nil, "%s:%s", encode(key), member))
		}
	}
	if members == nil {
		return nil
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(",")))
}
