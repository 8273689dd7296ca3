package config

import (
	"fmt"
	"net/url"
	"strings"

	"filippo.io/age"
)

const (
	maxKeep       = 1000
	maxRecipients = 32
)

func (d *draft) checkBackup(b *Backup) {
	if _, err := parseSchedule(b.Schedule); err != nil && b.Schedule != ScheduleOff {
		d.fault(keys("backup.schedule"), "not a schedule: "+quote(err.Error()), `write one such as "0 */6 * * *", or "off"`)
	}
	if b.Keep < 1 || b.Keep > maxKeep {
		d.fault(keys("backup.keep"), fmt.Sprint("must be from 1 to ", maxKeep), "write a number such as 8")
	}
	d.checkPath(keys("backup.dir"), b.Dir)
	if len(b.Recipients) > maxRecipients {
		d.fault(keys("backup.recipients"), fmt.Sprint("has more than ", maxRecipients, " keys"), "share a key")
	}
	for i, recipient := range b.Recipients {
		// The parser's error would quote a private key that was put here by mistake.
		if _, err := age.ParseX25519Recipient(recipient); err != nil {
			d.fault(keys("backup.recipients").index(i), "not an age public key", "write the age1… line that age-keygen prints")
		}
	}
	if b.S3 != (S3{}) {
		d.checkS3(&b.S3, len(b.Recipients) > 0)
	}
}

func (d *draft) checkS3(s *S3, encrypted bool) {
	p := keys("backup.s3")
	d.checkServerURL(p.key("url"), s.URL, "use the keys accessKey and secretKey")
	if u, err := url.Parse(s.URL); err == nil && strings.Trim(u.Path, "/") == "" && !d.reported(p.key("url")) {
		d.fault(p.key("url"), "names no bucket", "write one such as https://s3.example.com/backups")
	}
	hasID, hasSecret, hasFile := s.AccessKey != "", s.SecretKey != "" || s.SecretKeyFile != "", s.CredentialsFile != ""
	switch {
	case hasFile && s.InstanceRole, (hasID || hasSecret) && (hasFile || s.InstanceRole):
		d.fault(p, "has several kinds of credentials", "keep one of accessKey, credentialsFile and instanceRole")
	case hasFile:
		d.checkPath(p.key("credentialsFile"), s.CredentialsFile)
	case !s.InstanceRole && (!hasID || !hasSecret):
		d.fault(p, "has no credentials", "add accessKey, and secretKey or secretKeyFile; or credentialsFile; or instanceRole: true")
	}
	d.readSecret(p, "secretKey", &s.SecretKey, s.SecretKeyFile)
	if s.CAFile != "" {
		d.checkPath(p.key("caFile"), s.CAFile)
	}
	if !encrypted && !s.AllowUnencrypted {
		d.fault(p, "would send the cluster's keys off the host unencrypted", "set backup.recipients, or allowUnencrypted: true")
	}
}
