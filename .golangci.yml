version: "2"
linters:
  default: none
  # go vet runs by itself in `make lint`.
  enable: [depguard, errcheck, errorlint, forbidigo, ineffassign, misspell, staticcheck, unconvert, unused]
  settings:
    # The layout of docs/architecture.md: a package imports from its own group and from those that are allowed here.
    # cli may import anything, and so may tests.
    depguard:
      rules:
        base:
          files: ["**/internal/base/**", "!$test"]
          list-mode: lax
          deny: &project [{pkg: telltale/, desc: "it breaks the layout in docs/architecture.md"}]
          allow: [telltale/internal/base]
        envoy:
          files: ["**/internal/envoy/**", "!$test"]
          list-mode: lax
          deny: *project
          allow: [telltale/internal/base, telltale/internal/envoy]
        protocol:
          files: ["**/internal/protocol/**", "!$test"]
          list-mode: lax
          deny: *project
          allow: [telltale/internal/base, telltale/internal/protocol]
        model:
          files: ["**/internal/model/**", "!$test"]
          list-mode: lax
          deny: *project
          allow: [telltale/internal/base, telltale/internal/envoy, telltale/internal/protocol, telltale/internal/model]
        compiler:
          files: ["**/internal/compiler/**", "!$test"]
          list-mode: lax
          deny: *project
          allow:
            - telltale/internal/base
            - telltale/internal/envoy
            - telltale/internal/protocol
            - telltale/internal/model
            - telltale/internal/compiler
        source:
          files: ["**/internal/source/**", "!$test"]
          list-mode: lax
          deny: *project
          allow:
            - telltale/internal/base
            - telltale/internal/envoy
            - telltale/internal/protocol
            - telltale/internal/model
            - telltale/internal/source
        admission:
          files: ["**/internal/admission/**", "!$test"]
          list-mode: lax
          deny: *project
          allow:
            - telltale/internal/base
            - telltale/internal/envoy
            - telltale/internal/protocol
            - telltale/internal/model
            - telltale/internal/admission
        analysis:
          files: ["**/internal/analysis/**", "!$test"]
          list-mode: lax
          deny: *project
          allow:
            - telltale/internal/base
            - telltale/internal/envoy
            - telltale/internal/protocol
            - telltale/internal/model
            - telltale/internal/compiler
            - telltale/internal/source
            - telltale/internal/admission
            - telltale/internal/analysis
        control:
          files: ["**/internal/control/**", "!$test"]
          list-mode: lax
          deny: *project
          allow:
            - telltale/internal/base
            - telltale/internal/envoy
            - telltale/internal/protocol
            - telltale/internal/model
            - telltale/internal/compiler
            - telltale/internal/source
            - telltale/internal/admission
            - telltale/internal/analysis
            - telltale/internal/control
        agent:
          files: ["**/internal/agent/**", "!$test"]
          list-mode: lax
          deny: *project
          allow: [telltale/internal/base, telltale/internal/envoy, telltale/internal/protocol, telltale/internal/agent]
        no-io:
          files: ["**/internal/model/**", "**/internal/compiler/**", "!$test", "!**/gen/*.go"]
          list-mode: lax
          deny:
            - {pkg: os, desc: model and compiler do no I/O}
            - {pkg: syscall, desc: model and compiler do no I/O}
            - {pkg: log, desc: model and compiler report findings and do not log}
            - {pkg: math/rand, desc: the same objects must give the same bytes}
            - {pkg: k8s.io/client-go/kubernetes, desc: model and compiler do no I/O}
    # model and compiler need time for durations, and net and net/http for addresses and status codes.
    # These are the parts that they may not use.
    forbidigo:
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTicker|NewTimer)$
          msg: model and compiler read no clock
        - pattern: ^(net\.(Dial|Listen|Lookup).*|http\.(Get|Head|Post.*|NewRequest.*|Client|Default.*|Transport|Serve.*|Listen.*))$
          msg: model and compiler do no I/O
  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [forbidigo], path-except: ^internal/(model|compiler)/}
      - {linters: [forbidigo], path: _test\.go|/gen/}
      # Istio's API and its generated config use fields that Envoy or Istio has deprecated.
      - {linters: [staticcheck], text: SA1019}
      # A test's "got %v" prints an error that may be nil, and nothing unwraps it.
      - {linters: [errorlint], path: _test\.go, text: non-wrapping format verb}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
