package token

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"fmt"
)

const keySize = 32

// Seal encrypts files so that only the holder of a control-plane grant can read them.
func (g Grant) Seal(files map[string][]byte) ([]byte, error) {
	box, err := g.box()
	if err != nil {
		return nil, err
	}
	plain, err := json.Marshal(files)
	if err != nil {
		return nil, err
	}
	return box.Seal(nil, nil, plain, []byte(g.ID)), nil
}

// Open undoes Seal.
func (g Grant) Open(sealed []byte) (files map[string][]byte, err error) {
	box, err := g.box()
	if err != nil {
		return nil, err
	}
	plain, err := box.Open(nil, nil, sealed, []byte(g.ID))
	if err != nil {
		return nil, errors.New("the token's key does not open the cluster's keys")
	}
	return files, json.Unmarshal(plain, &files)
}

func (g Grant) box() (cipher.AEAD, error) {
	block, err := aes.NewCipher(g.Key)
	if err != nil {
		return nil, fmt.Errorf("the %s has no key: %w", g, err)
	}
	return cipher.NewGCMWithRandomNonce(block)
}
