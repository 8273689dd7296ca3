version: "2"

run:
  build-tags: [lab, e2e, vm]
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoglobals
    - gochecknoinits
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - nosprintfhostport
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    warn-unused: false
    rules:
      # Where a failed Close can lose data, internal/base/durable does the writing.
      - linters: [errcheck]
        text: 'Error return value of `.*Close` is not checked'
      # Tests declare flags and tables at package level, and end with their process.
      - path: _test\.go
        linters: [gochecknoglobals, noctx, unparam]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/kubetend/kubetend]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
