# sudo resets PATH, and with it often the way to Go.
export PATH := $(PATH):/usr/local/go/bin
export CGO_ENABLED := 0
# make looks programs up on its original PATH unless a shell runs them.
SHELL := /bin/bash

LAB_TESTS := ./internal/lab ./test/e2e
ON_N1 := bin/lab exec n1 --

PREFIX ?= /usr/local
ARCHES ?= amd64 arm64
DIST ?= dist
VERSION := $(shell packaging/version)
LDFLAGS := -s -w -X github.com/kubetend/kubetend/internal/base/release.stamp=$(VERSION)

.PHONY: build install dist packages lab test e2e e2e-vm conformance simulate chaos bench bench-page lint demo

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

install:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/kubetend
	go run ./packaging/stage -program bin/kubetend -prefix '$(PREFIX)' -destdir '$(DESTDIR)'

dist: bin/nfpm
	VERSION='$(VERSION)' LDFLAGS='$(LDFLAGS)' packaging/dist '$(DIST)' $(ARCHES)

bin/nfpm: tools/nfpm/go.mod tools/nfpm/go.sum
	go -C tools/nfpm build -buildvcs=false -ldflags '-s -w' -o ../../bin/ tool
	touch $@

packages:
	tools/install-packages

lab: packages build
	bin/lab prepare

test: lab
	go test ./...
	go test -tags lab -count=1 -p 1 -timeout 30m $(LAB_TESTS)

# PART is one or more numbers from test/e2e/parts.txt. Without it, all parts run.
e2e: lab
	bin/lab prepare --between
	test/e2e/run-parts $(PART)

# The scenarios upgrade the first package to the second.
e2e-vm: lab
	tools/install-packages vm
	bin/lab prepare --vm
	$(MAKE) dist ARCHES=amd64 DIST=bin/dist VERSION=v0.0.1
	$(MAKE) dist ARCHES=amd64 DIST=bin/dist VERSION=v0.0.2
	go test -tags lab,e2e,vm -count=1 -v -timeout 3h -run '^TestVM' ./test/e2e

# PART is a pattern for the parts to run, which are 1, 2 and serial.
conformance: lab
	tools/install-packages conformance
	bin/lab prepare --conformance
	go test -tags lab,e2e -count=1 -v -timeout 3h -run '^TestConformance$$/$(or $(PART),.)' ./test/conformance

SEED ?= 1
FAULTS ?= 34
TIME ?= 1h

# SWEEP is a pattern for the scenarios of the sweep. The seeds go on from SEED for as long as TIME says.
SWEEP ?= .

simulate:
	go test -count=1 -v -timeout 0 -run '^TestSweep$$/./$(SWEEP)' ./test/sim -sweep.share 1
	go test -count=1 -v -timeout 0 -run '^TestSeeds$$' ./test/sim -seed $(SEED) -seeds.time $(TIME)

chaos: lab
	go test -tags lab,e2e -count=1 -v -timeout 0 -run '^TestChaos$$' ./test/e2e -chaos.seed $(SEED) -chaos.faults $(FAULTS) -chaos.time $(TIME)

BUILD_BENCH := go build -tags lab -o bin/bench ./test/bench
OUT ?= test-logs/bench

# BENCH holds flags, which 'bin/bench -help' lists.
bench: lab
	$(BUILD_BENCH)
	bin/bench -out $(OUT) $(BENCH)

bench-page:
	$(BUILD_BENCH)
	bin/bench -out $(OUT) -publish docs

bin/golangci-lint bin/deadcode: tools/lint/go.mod tools/lint/go.sum
	go -C tools/lint build -buildvcs=false -ldflags '-s -w' -o ../../bin/ tool
	touch bin/golangci-lint bin/deadcode

# Only tests call labtest, so it is left out of deadcode's view.
lint: bin/golangci-lint bin/deadcode
	go vet -tags lab,e2e,vm ./...
	bin/golangci-lint run ./...
	dead=$$(bin/deadcode -tags lab $$(go list -tags lab ./... | grep -v /labtest)) && { [ -z "$$dead" ] || { echo "$$dead"; false; }; }

demo: lab
	bin/lab boot n1 2>/dev/null || bin/lab up
	$(ON_N1) kubetend up --bundle /srv/bundles/default.tar
	$(ON_N1) kubectl wait --for=create serviceaccount/default --timeout=2m
	$(ON_N1) kubectl delete pod hello --ignore-not-found --now
	$(ON_N1) kubectl run hello --image lab.test/busybox:1 -- sh -c 'echo Hello from a pod; exec sleep 86400'
	$(ON_N1) kubectl wait --for=condition=Ready pod/hello --timeout=2m
	$(ON_N1) kubectl logs hello
	@echo
	@echo 'Use kubectl:  sudo $(ON_N1) kubectl get pods --all-namespaces'
	@echo 'Get a shell:  sudo $(ON_N1) bash'
	@echo 'Clean up:     sudo bin/lab down'
