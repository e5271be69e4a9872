package soak

import (
	"os"
	"syscall"
)

// The resources that are written. The server keeps a watch cache for the first
// two, and the second is a custom resource.
const (
	configMaps = "configmaps"
	widgets    = "widgets.soak.example.com"
	secrets    = "secrets"
)

var resources = []string{configMaps, widgets, secrets}

// program says what a subject runs.
type program string

const (
	typedLibrary    program = "typed"
	jsonLibrary     program = "json"
	metadataLibrary program = "metadata"
	followCommand   program = "follow"
	proxyCommand    program = "proxy"
	mirrorCommand   program = "mirror"
)

// A role describes a subject. Each is a process with a fault proxy of its own.
type role struct {
	name      string
	program   program
	resources []string
	http1     bool

	store, keep, when bool

	// parallel has follow call a webhook, several times at once. With alerts it sends only those.
	parallel, alerts bool

	// ends are the signals with which it may be ended, to be started again. A
	// subject with none lives as long as the campaign, and must stay flat.
	ends []os.Signal

	// reruns says that the library cancels Run, and calls it again, on a SIGHUP.
	reruns bool

	// Of the proxy's clients, that of the resource renewed sets a timeout, and that of upgraded uses a WebSocket.
	renewed, upgraded string
}

var eitherEnd = []os.Signal{syscall.SIGKILL, syscall.SIGTERM}

var roles = []role{
	{name: "library/protobuf", program: typedLibrary, resources: []string{configMaps}},
	{name: "library/json+keep+store", program: jsonLibrary, resources: []string{widgets, secrets}, keep: true, store: true, reruns: true},
	{name: "library/metadata+store", program: metadataLibrary, resources: []string{configMaps, widgets}, http1: true, store: true, ends: eitherEnd},
	{name: "library/when+keep+store", program: typedLibrary, resources: []string{configMaps}, when: true, keep: true, store: true, ends: eitherEnd},
	{name: "follow", program: followCommand, resources: []string{configMaps, secrets}, http1: true, keep: true},
	{name: "follow/state", program: followCommand, resources: resources, store: true, ends: eitherEnd},
	{name: "proxy", program: proxyCommand, resources: resources, renewed: widgets, upgraded: configMaps},
	{name: "proxy/killed", program: proxyCommand, resources: []string{configMaps, secrets}, ends: eitherEnd, upgraded: secrets},
	{name: "follow/parallel", program: followCommand, resources: resources, store: true, parallel: true, ends: eitherEnd},
	{name: "follow/alerts", program: followCommand, resources: resources, store: true, parallel: true, alerts: true, ends: eitherEnd},
	{name: "mirror", program: mirrorCommand, resources: []string{configMaps, secrets}},
}
