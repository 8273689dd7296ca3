package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/kubetend/kubetend/test/k3s/internal/access"
	"github.com/kubetend/kubetend/test/k3s/internal/config"
	"github.com/kubetend/kubetend/test/k3s/internal/datastore"
	"github.com/kubetend/kubetend/test/k3s/internal/layout"
	"github.com/kubetend/kubetend/test/k3s/internal/process"
)

// bootstrap chooses the datastore, and brings the shared files in line with it.
func (s *server) bootstrap(ctx context.Context) error {
	if err := s.findToken(); err != nil {
		return err
	}
	s.token = cmp.Or(s.token, access.Random(32))
	files, err := s.fetchBootstrap(ctx)
	if err != nil {
		return err
	}
	if files != nil {
		return files.Reconcile(s.Data)
	}
	if token, err := access.Parse(s.Token); err == nil && token.Hash != "" && !layout.Exists(s.Data.TLS("server-ca.crt")) {
		return errors.New("the token pins a CA that this server does not have: a first server needs the short form")
	}
	return nil
}

// findToken leaves the token empty if there is none in the configuration or on disk.
func (s *server) findToken() error {
	text := s.Token
	if text == "" {
		var err error
		if text, err = access.ReadFile(s.Data.Server("token")); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
	token, err := access.Parse(text)
	if err != nil || token.Bearer {
		return errors.New("failed to normalize server token; must be in format K10<CA-HASH>::<USERNAME>:<PASSWORD> or <PASSWORD>")
	}
	s.token = token.Secret
	return nil
}

// fetchBootstrap returns nil for a new datastore.
func (s *server) fetchBootstrap(ctx context.Context) (files datastore.Bootstrap, err error) {
	etcd := &datastore.Etcd{Config: s.Server, Release: s.release}
	joins := s.Node.Server != "" && s.Token != ""
	if !etcd.Initialized() && !s.ClusterInit && !joins {
		_, parameters, _ := strings.Cut(s.Datastore, "?")
		if s.store, err = (datastore.SQLite{Data: s.Data, Release: s.release, Parameters: parameters}).Start(ctx, s.group); err != nil {
			return nil, err
		}
		return s.store.Load(ctx, s.token)
	}
	s.etcd = etcd
	if err := etcd.RemoveDead(); err != nil {
		return nil, err
	}
	switch {
	case etcd.Initialized():
		if joins {
			if _, files, err = s.askPeer(ctx, 5*time.Second); err == nil {
				return files, nil
			}
			logrus.Warnf("Unable to reconcile with remote datastore: %v", err)
		}
		// k3s then takes what is on disk for the datastore's, and makes up the rest.
		if datastore.Bare(s.Data) {
			return nil, nil
		}
		return etcd.LoadOffline(ctx, s.token)
	case joins:
		if s.peer, files, err = s.askPeer(ctx, 20*time.Second); err != nil {
			return nil, err
		}
		return files, s.compareConfig(ctx)
	}
	logrus.Info("Managed etcd cluster initializing")
	return nil, nil
}

// askPeer trusts only the authority on disk, if there is one: another cluster's
// stands in the way of a join.
func (s *server) askPeer(ctx context.Context, patience time.Duration) (*access.Client, datastore.Bootstrap, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	authority, err := os.ReadFile(s.Data.TLS("server-ca.crt"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	peer := &access.Client{URL: s.Node.Server, User: access.ServerUser, Authority: authority}
	if err := peer.Connect(ctx, s.Token); err != nil {
		return nil, nil, fmt.Errorf("failed to validate token: %w", err)
	}
	var files datastore.Bootstrap
	err = peer.JSON(ctx, http.MethodGet, "/v1-k3s/server-bootstrap", nil, &files)
	return peer, files, err
}

// compareConfig asks as an agent, so it needs the agent token if the cluster has one.
func (s *server) compareConfig(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	peer := access.Client{URL: s.peer.URL, User: access.NodeUser, Authority: s.peer.Authority}
	if err := peer.Connect(ctx, cmp.Or(s.AgentToken, s.Token)); err != nil {
		return err
	}
	var theirs config.Cluster
	if err := peer.JSON(ctx, http.MethodGet, "/v1-k3s/config", nil, &theirs); err != nil {
		return err
	}
	if keys := s.Differences(theirs.Critical); len(keys) > 0 {
		return fmt.Errorf("critical configuration value mismatch between servers: %s", strings.Join(keys, ", "))
	}
	return nil
}

// reset is "k3s server --cluster-reset".
func (s *server) reset(ctx context.Context) error {
	claim, err := process.Claim(ctx)
	if err != nil {
		return err
	}
	defer claim.Close()
	if err := s.findToken(); err != nil {
		return err
	}
	if s.token == "" {
		return fmt.Errorf("%s does not exist, please pass --token to complete the restoration", s.Data.Server("token"))
	}
	files, err := (&datastore.Etcd{Config: s.Server, Release: s.release}).Reset(ctx, s.token)
	if err != nil {
		return err
	}
	if s.RestorePath != "" && layout.Exists(s.Data.TLS()) {
		if err := backUpTLS(s.Data); err != nil {
			return err
		}
	}
	if err := files.Write(s.Data); err != nil {
		return err
	}
	if err := s.generate(); err != nil {
		return err
	}
	if err := s.writeTokens(); err != nil {
		return err
	}
	logrus.Info("Managed etcd cluster membership has been reset, restart without --cluster-reset flag now. " +
		"Backup and delete ${datadir}/server/db on each peer etcd server and rejoin the nodes")
	return nil
}
