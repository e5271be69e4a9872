// Package rule runs rules. A rule follows a selection of objects, keeps the changes
// that meet its conditions, and delivers them to one [Destination].
//
// An event goes from the watcher (worker.go) through the conditions, the choice
// about Secret values, the exit conditions and the outbox to the sink.
//
// Rules share nothing but their cluster, so one process can run several. Flags,
// signals, the environment and the standard files belong to the caller.
//
// # Alerts
//
// A timer fires once the stream has shown that no change is on its way, which on an unusual server
// may take MaxSilence. Its event has the type of the change that began the condition. An object is
// kept, in memory and in the state, only until its event is delivered.
//
// While the sink fails, events wait. Once they outnumber the open alerts by 1,000, the stream waits
// too, and a condition that begins and ends meanwhile sends nothing.
//
// After a crash, both events of an alert may come again, in their order and with their IDs. An alert
// that has fired does not fire again because For was edited. If a CRD is removed between two runs,
// its alerts stay open until it is back.
//
// # Stopping
//
// When a rule stops, a sink's present attempt may finish, and an open batch gets one attempt. The
// flush, the store and the halving of a batch get 10 s. With Parallel, the rule waits for the events
// that it has taken, and if one fails, all come again.
//
// A rule stops even if nothing reads its output. The last line may then be cut, and with a state it
// comes again. An output that is a file is synced before each commit.
//
// # Replicas
//
// With the default durations, a standby takes over within 1.65 s of a release, and within 18.3 s of
// a crash. A leader that cannot reach the server stops 10 s after its last renewal. A standby
// repeats its checks once in MaxSilence, and six times as often after a failure, as far as the
// budget allows.
package rule
