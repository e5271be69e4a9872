# As in .goreleaser.yaml, so that an image has the same binary as an archive. ko adds -trimpath.
builds:
  - main: ./cmd/steadywatch
    env: [CGO_ENABLED=0, GOAMD64=v1, GOARM64=v8.0]
    flags: [-buildvcs=false]
    ldflags: ['-s -w -X github.com/steadywatch/steadywatch/internal/cli.release={{ .Env.VERSION }}']
