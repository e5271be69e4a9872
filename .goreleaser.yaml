# The files of a release. Run "make dist", which sets VERSION and chooses the targets.
# Owners and times are fixed, so that an archive depends on nothing but its content.
version: 2
project_name: steadywatch
dist: bin/goreleaser

snapshot:
  version_template: '{{ trimprefix .Env.VERSION "v" }}'

builds:
  - main: ./cmd/steadywatch
    targets: [linux_amd64_v1, linux_arm64_v8.0, darwin_amd64_v1, darwin_arm64_v8.0, windows_amd64_v1, windows_arm64_v8.0]
    env: [CGO_ENABLED=0]
    flags: [-trimpath, -buildvcs=false]
    ldflags: -s -w -X github.com/steadywatch/steadywatch/internal/cli.release=v{{ .Version }}
    mod_timestamp: '946684800' # as mtime below
    hooks:
      post:
        - cmd: .ci/notices bin/goreleaser/notices/{{ .Os }}_{{ .Arch }}
          env: ['GOOS={{ .Os }}', 'GOARCH={{ .Arch }}']

archives:
  - name_template: steadywatch_v{{ .Version }}_{{ .Os }}_{{ .Arch }}
    format_overrides:
      - {goos: windows, formats: [zip]}
    builds_info: {owner: root, group: root, mode: 0755}
    files:
      - src: LICENSE
        info: &text {owner: root, group: root, mode: 0644, mtime: '2000-01-01T00:00:00Z'}
      - src: README.md
        info: *text
      - src: bin/goreleaser/notices/{{ .Os }}_{{ .Arch }}/THIRD_PARTY_LICENSES
        strip_parent: true
        info: *text

checksum:
  name_template: checksums.txt

krews:
  - repository: {owner: kubernetes-sigs, name: krew-index} # Without one, it writes no manifest.
    skip_upload: true
    homepage: https://github.com/steadywatch/steadywatch
    url_template: https://github.com/steadywatch/steadywatch/releases/download/v{{ .Version }}/{{ .ArtifactName }}
    short_description: Follow resources through any outage
    description: |
      Prints every change to some resources, in order, and says so
      when it cannot see. It can also heal the watches of another program,
      or test how they handle faults.
    caveats: |
      For shell completion, link the plugin under a second name:
        ln -s kubectl-steadywatch "${KREW_ROOT:-$HOME/.krew}/bin/kubectl_complete-steadywatch"

release:
  disable: true
