package main

import "text/template"

// krewManifest expects the archives among the files of the version's release.
var krewManifest = template.Must(template.New(manifestName).Parse(`apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: steadywatch
spec:
  version: {{.Version}}
  homepage: https://` + module + `
  shortDescription: Follow resources through any outage
  description: |
    Prints every change to some resources, once and in order, and says so
    when it cannot see. It can also heal the watches of another program,
    or test how they cope with faults.
  caveats: |
    For shell completion, link the plugin under a second name:
      ln -s kubectl-steadywatch "${KREW_ROOT:-$HOME/.krew}/bin/kubectl_complete-steadywatch"
  platforms:
{{- range .Archives}}
  - selector:
      matchLabels:
        os: {{.OS}}
        arch: {{.Arch}}
    uri: https://` + module + `/releases/download/{{$.Version}}/{{.Name}}
    sha256: "{{.SHA256}}"
    bin: {{.Binary}}
{{- end}}
`))
