package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/delay"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeRestarted is the problem of a program that something other than systemd keeps running.
const CodeRestarted problem.Code = "stock-restarted"

// Stock is a program as it runs without kubetend.
type Stock state.Service

// FindStock describes the program if it runs, and otherwise has only its usual unit.
func FindStock(ctx context.Context, name, verb, unit string) (_ Stock, runs bool, err error) {
	p, runs, err := supervisor.FindForeign(name, verb)
	// One that was started by hand may be in any unit, such as ssh.service.
	if strings.HasPrefix(p.Cgroup, name) && strings.HasSuffix(p.Cgroup, ".service") {
		unit = p.Cgroup
		// k3s wipes its own command line.
		if len(p.Args) == 1 && Systemd() {
			p.Args, err = unitArguments(ctx, unit)
		}
	}
	return Stock{Name: name, Verb: verb, Unit: unit, Path: p.Path, Args: p.Args, Env: p.Env}, runs, err
}

// CommandLine is for people to read.
func (s Stock) CommandLine() string { return strings.Join(append([]string{s.Path}, s.Args...), " ") }

func (s Stock) dropIn(name string) string {
	return filepath.Join(hostUnits().local, s.Unit+".d", name)
}

func (s Stock) holdFile() string { return s.dropIn(layout.HoldDropIn) }

// hold works wherever the unit's file is, which a mask would not, and outlasts its package's upgrades.
const hold = `# kubetend runs this program until 'kubetend release'.
[Unit]
ConditionPathExists=!%s
`

// respawn is how long a program is watched for, once it has ended.
const respawn = 2 * time.Second

// Hold stops the program, and keeps systemd from starting it.
func (s Stock) Hold(ctx context.Context) error {
	if Systemd() {
		if err := durable.WriteFile(s.holdFile(), fmt.Appendf(nil, hold, s.holdFile()), 0o644); err != nil {
			return err
		}
		if err := errors.Join(reload(ctx, true), stopUnit(ctx, s.Unit)); err != nil {
			return err
		}
	}
	p, runs, err := supervisor.FindForeign(s.Name, s.Verb)
	if !runs {
		return err
	}
	if err := p.End(ctx); err != nil {
		return err
	}
	if err := delay.Sleep(ctx, respawn); err != nil {
		return err
	}
	if p, runs, err = supervisor.FindForeign(s.Name, s.Verb); runs {
		return &problem.Problem{
			Code: CodeRestarted, Severity: problem.Error, Message: s.Name + " has been started again by " + p.Parent(),
			Remedy: "take " + s.Name + " out of whatever supervises it, then run 'kubetend adopt' again",
		}
	}
	return err
}

// Start undoes Hold. A program that did not run before it is left to its unit.
func (s Stock) Start(ctx context.Context) error {
	if Systemd() {
		if err := s.unhold(ctx); err != nil {
			return err
		}
		if known, err := unitExists(ctx, s.Unit); err != nil || known {
			return cmp.Or(err, s.launch(ctx))
		}
	}
	if _, runs, err := supervisor.FindForeign(s.Name, s.Verb); runs || err != nil || s.Path == "" {
		return err
	}
	return startDetached(s.Path, s.Args, append([]string{systemPath}, s.Env...), "/var/log/"+s.Name+".log")
}

// launch leaves a unit to go on starting. That of k3s has no time limit, and is
// not started before it reaches its cluster.
func (s Stock) launch(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := startUnit(bounded, s.Unit); bounded.Err() == nil {
		return err
	}
	return ctx.Err()
}

func (s Stock) unhold(ctx context.Context) error {
	return errors.Join(durable.Remove(s.holdFile()), durable.RemoveIfEmpty(filepath.Dir(s.holdFile())), reload(ctx, true))
}

// Unhold undoes Hold for a node that is gone. An enabled unit would make another at the next boot.
func (s Stock) Unhold(ctx context.Context) error {
	if s.Unit == "" || !Systemd() {
		return nil
	}
	links, _ := filepath.Glob(hostUnits().local + "/*.wants/" + s.Unit) // A unit's name is no pattern.
	for _, link := range links {
		if err := durable.Remove(link); err != nil {
			return err
		}
	}
	return s.unhold(ctx)
}

const (
	releasedHeader = "# Written by 'kubetend release', and now yours.\n"
	releasedUnit   = releasedHeader + `[Unit]
Description=%s
Wants=network-online.target
After=network-online.target

[Service]
Restart=always
RestartSec=5
# Containers outlive it.
KillMode=process
Delegate=yes
OOMScoreAdjust=-999
LimitNOFILE=1048576
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`
)

// Enable has systemd run the program at each boot. The unit that the host has keeps all but its command.
func (s Stock) Enable(ctx context.Context) error {
	if !Systemd() {
		return nil
	}
	command, err := s.command()
	if err != nil {
		return err
	}
	// The name sorts after the override.conf of 'systemctl edit', whose command may be outdated.
	if err := durable.WriteFile(s.dropIn("zz-released.conf"), command, 0o644); err != nil {
		return err
	}
	own := filepath.Join(hostUnits().local, s.Unit)
	// A mask has kept the unit out of kubetend's way.
	if target, _ := os.Readlink(own); target == os.DevNull {
		err = durable.Remove(own)
	}
	if err := errors.Join(err, reload(ctx, true)); err != nil {
		return err
	}
	known, err := unitExists(ctx, s.Unit)
	if err == nil && !known {
		err = durable.WriteFile(own, fmt.Appendf(nil, releasedUnit, s.Name), 0o644)
	}
	if err != nil {
		return err
	}
	return errors.Join(enableUnit(ctx, s.Unit), durable.SyncFS(hostUnits().local))
}

func (s Stock) command() ([]byte, error) {
	if !plainPath.MatchString(s.Path) {
		return nil, fmt.Errorf("the path %q is relative or has characters that are special to systemd", s.Path)
	}
	text := []byte(releasedHeader + "[Service]\n")
	for _, file := range s.EnvFiles {
		text = fmt.Appendf(text, "EnvironmentFile=-%s\n", file)
	}
	return fmt.Appendf(text, "ExecStart=\nExecStart=%s %s\n", s.Path, s.Words), nil
}

// WriteEnvFile writes variables, each as NAME=VALUE, for systemd or a shell to read.
func WriteEnvFile(path string, variables []string, mode os.FileMode) error {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	var text []byte
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		text = fmt.Appendf(text, "%s=\"%s\"\n", name, escape.Replace(value))
	}
	return durable.WriteFile(path, text, mode)
}
