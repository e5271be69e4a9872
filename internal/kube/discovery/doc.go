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
// A watch of CRDs wakes that search. Without the right to watch CRDs, and for an aggregated API, it
// polls: it reads discovery, and requests the resource directly. The other streams of the process
// decide how much of the budget is left for that. These are the longest intervals on a simulated
// server with default settings, where the other streams follow one resource:
//
//   - No other stream: 4 s for discovery, and 15 s for the direct request.
//   - 5 or 50 quiet streams: 9 s and 36 s.
//   - 10 quiet streams, whose short watches cost the most: 60 s and 4 minutes.
//
// More resources, hundreds of streams and failing streams make them longer. Before Kubernetes 1.27,
// each group that may get the resource is read in turn, with a request of its own.
package discovery
