// Package discovery turns the names that people type into resources, and finds a
// resource again when it has moved.
//
// Discovery can be out of date, fail or hang. So a name that includes its group is
// also requested directly, and a resource that answers counts as served whatever
// discovery says.
//
// A search that fails goes on in the background, within the client's budget, for as
// long as its callers keep asking.
//
// A watch of CRDs wakes that search. Without one, as for an aggregated API, polling finds the
// resource. These are the longest intervals on a simulated server, with defaults, where all other
// streams follow one resource:
//
//   - With no other stream, discovery is read every 4 s, and a resource is probed every 15 s.
//   - With 5 or 50 quiet streams, it is 9 s and 36 s.
//   - With 10 quiet streams, it is 60 s and 4 minutes.
//
// More resources, hundreds of streams and failing streams make them longer. Before Kubernetes 1.27,
// each group that may get the resource is read in turn, with a request of its own.
package discovery
