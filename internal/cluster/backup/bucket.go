package backup

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/config"
)

// Bucket holds copies of backups off the host.
type Bucket struct {
	settings     config.Backup
	client       *minio.Client
	transport    *http.Transport
	name, prefix string
}

// OpenBucket returns the config's bucket, which must be closed, or nil if it has none.
func OpenBucket(cfg config.Config) (*Bucket, error) {
	s3 := cfg.Backup.S3
	if s3.URL == "" {
		return nil, nil
	}
	u, err := url.Parse(s3.URL)
	if err != nil {
		return nil, err
	}
	b := &Bucket{settings: cfg.Backup, transport: cfg.Transport()}
	b.name, b.prefix, _ = strings.Cut(strings.Trim(u.Path, "/")+"/", "/")
	if s3.CAFile != "" {
		roots, err := cert.NewPool(s3.CAFile)
		if err != nil {
			return nil, fmt.Errorf("read backup.s3.caFile: %w", err)
		}
		b.transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	b.client, err = minio.New(u.Host, &minio.Options{
		Creds: credentialsOf(s3), Region: s3.Region,
		Secure: u.Scheme == "https", Transport: b.transport, MaxRetries: 3,
	})
	return b, b.explain("use", err)
}

func credentialsOf(s3 config.S3) *credentials.Credentials {
	switch {
	case s3.InstanceRole:
		// The instance metadata service must not be reached through the node's proxy.
		return credentials.New(&credentials.IAM{Client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 10 * time.Second}})
	case s3.CredentialsFile != "":
		return credentials.NewFileAWSCredentials(s3.CredentialsFile, "default")
	default:
		return credentials.NewStaticV4(s3.AccessKey, string(s3.SecretKey), "")
	}
}

// Close ends the connections.
func (b *Bucket) Close() { b.transport.CloseIdleConnections() }

func (b *Bucket) explain(doing string, err error) error {
	if err != nil {
		return fmt.Errorf("%s %s: %w", doing, b.settings.S3.URL, err)
	}
	return nil
}

// List returns the backups of all nodes, and passes over any other object.
func (b *Bucket) List(ctx context.Context) (Entries, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var list Entries
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix}) {
		if object.Err != nil {
			return nil, b.explain("list", object.Err)
		}
		if e, ok := ParseName(strings.TrimPrefix(object.Key, b.prefix)); ok {
			e.Size = object.Size
			list = append(list, e)
		}
	}
	return list.Merge(nil), b.explain("list", ctx.Err())
}

// Open returns a backup's content.
func (b *Bucket) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	object, err := b.client.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	if err == nil {
		if _, err = object.Stat(); err != nil {
			err = errors.Join(err, object.Close())
		}
	}
	return object, b.explain("get "+name+" from", err)
}

// uploadTimeout ends an upload that hangs, and is ample for a slow line.
const uploadTimeout = 2 * time.Hour

// Sync uploads the node's backups that the bucket lacks, newest first, and then deletes the node's
// expired backups from the bucket.
func (b *Bucket) Sync(ctx context.Context, dir Dir, node, cluster string) error {
	local, errLocal := dir.List()
	remote, errRemote := b.List(ctx)
	if err := errors.Join(errLocal, errRemote); err != nil {
		return err
	}
	local, remote = local.Of(node, cluster), remote.Of(node, cluster)
	local = slices.DeleteFunc(local, func(e Entry) bool { return !e.Encrypted && !b.settings.S3.AllowUnencrypted })
	expired := remote.Merge(local).Expired(b.settings.Keep, time.Now())
	for _, e := range slices.Backward(local) {
		if !remote.Has(e.Name) && !expired.Has(e.Name) {
			if err := b.upload(ctx, dir, e.Name); err != nil {
				return err
			}
		}
	}
	for _, e := range expired {
		if err := b.client.RemoveObject(ctx, b.name, b.prefix+e.Name, minio.RemoveObjectOptions{}); err != nil {
			return b.explain("delete "+e.Name+" from", err)
		}
	}
	return nil
}

func (b *Bucket) upload(ctx context.Context, dir Dir, name string) error {
	ctx, cancel := context.WithTimeout(ctx, uploadTimeout)
	defer cancel()
	// With its digest, the server refuses an upload that was damaged on the way.
	_, err := b.client.FPutObject(ctx, b.name, b.prefix+name, dir.Path(name), minio.PutObjectOptions{SendContentMd5: true, NumThreads: 1})
	return b.explain("copy "+name+" to", err)
}
