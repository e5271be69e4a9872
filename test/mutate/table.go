package main

// mutation is one plausible mistake. Paths are from the root of the repository.
type mutation struct {
	name     string
	file     string
	old, new string
	packages []string // to test, the likeliest first
	likely   string   // a test of the last package to run before all others, which only saves time
}

var (
	simTests    = []string{"./internal/simtest"}
	streamTests = []string{"./internal/engine/stream", "./internal/simtest"}
	ledgerTests = []string{"./internal/engine/ledger", "./internal/simtest"}
)

var mutations = []mutation{
	// Watching.
	{
		"deliver-repeats", "internal/engine/stream/event.go",
		`repeated := same && !deleted && entry.Version == previous.Version`,
		`repeated := false`, simTests, "TestHarmlessFaultsChangeNothing",
	},
	{
		"revive-on-replay", "internal/engine/stream/event.go",
		`stale := !same && (entry.Version.Before(s.checkpoint.ResourceVersion) || deleted && entry.Version == s.checkpoint.ResourceVersion)`,
		`stale := false`, simTests, "TestAReplicaThatReplaysThePastStepsNothingBack",
	},
	{
		"watch-ignores-uid", "internal/engine/stream/event.go",
		`same := known && previous.UID == entry.UID`,
		`same := known`, simTests, "TestAnAggregatedAPIConvergesWithoutRepeats",
	},
	{
		"position-moves-back", "internal/engine/stream/checkpoint.go",
		`if version.AtMost(c.ResourceVersion) ||`,
		`if version == c.ResourceVersion ||`, simTests, "TestAReplicaThatReplaysThePastStepsNothingBack",
	},
	{
		"early-close-proves-life", "internal/engine/stream/path.go",
		`return lasted >= o.timeout*9/10 && !sameAgeAsLastClose`,
		`return !sameAgeAsLastClose`, streamTests, "TestASlowEmptyAnswerIsNoProofOfLife",
	},
	{
		"lateness-never-ends", "internal/engine/stream/path.go",
		`, max(late.Abs(), briefWatch/2))`,
		`)`, streamTests, "TestAPathThatIsNoLongerSlowIsBelievedAfterAnEarlyClose",
	},
	{
		"handler-time-is-silence", "internal/engine/stream/watchdog.go",
		"b.watchdog.pause()\n\t\tb.arrived = time.Now()",
		`b.arrived = time.Now()`, simTests, "TestAFullLimitLeavesRoomForAnotherStream",
	},

	// Slow handlers.
	{
		"read-ahead-ends-with-the-response", "internal/engine/stream/response.go",
		`if stop(); more {`,
		`if stop(); more && false {`, simTests, "TestABurstCostsNoHistory",
	},
	{
		"read-ahead-has-no-limit", "internal/engine/stream/room.go",
		`a.held+size <= shareOfFree*free`,
		`free != 0`, simTests, "TestAFullLimitLeavesRoomForAnotherStream",
	},
	{
		"list-waits-for-room", "internal/engine/stream/response.go",
		`r.waited >= listWait`,
		`r.waited < 0`, simTests, "TestAListBeyondTheLimitGoesOnInPagesAtScale",
	},
	{
		"lag-flaps", "internal/engine/stream/lag.go",
		`total <= report.maxSilence/2`,
		`total <= report.maxSilence`, simTests, "TestLagFailsReadinessOnceAndNotLiveness",
	},
	{
		"every-renewal-is-a-gap", "internal/engine/stream/gap.go",
		`< renewalTime:`,
		`< 0:`, simTests, "TestAnIdleStreamWhosePositionExpiresHasNoGapsAtScale",
	},

	// Versions.
	{
		"resume-after-shared-version", "internal/engine/stream/checkpoint.go",
		`c.Replay = version.Previous()`,
		``, simTests, "TestAWatchThatEndsWithinAVersionLosesNothing",
	},
	{
		"compare-two-etcds", "internal/engine/stream/deselect.go",
		`before.AtMost(present) && present.AtMost(after)`,
		`after.Ordered()`, simTests, "TestANamespacesLastChangesComeFromAnyEtcd",
	},
	{
		"synced-before-history", "internal/engine/stream/auditor.go",
		`a.awaitsHistory(f) && !a.hasHistory(f, at)`,
		`false`, simTests, "TestSyncedComesAfterAllHistory",
	},
	{
		"no-shared-budget", "internal/engine/stream/pace.go",
		`p.limiter.Reserve().Delay()`,
		`0`, simTests, "TestAPathThatCutsAfterEveryEventMakesNoHotLoop",
	},

	// Listing.
	{
		"diff-partial-list", "internal/engine/stream/list.go",
		"return err\n\t}\n\tif version, err =",
		"_ = s.inferDeletions(ctx, s.ledger.Unvisited())\n\t\treturn err\n\t}\n\tif version, err =", simTests, "TestTruthful",
	},
	{
		"empty-page-is-last", "internal/engine/stream/pager.go",
		`if page.Continue == "" {`,
		`if page.Continue == "" || items == 0 {`, simTests, "TestAnEmptyPageIsNotTheLast",
	},
	{
		"keep-abandoned-pages", "internal/engine/stream/listing.go",
		`l.pager.restart()`,
		``, simTests, "TestAListThatWasGivenUpInfersNoDeletionLater",
	},
	{
		"resume-at-last-item", "internal/engine/stream/list.go",
		`s.checkpoint.listed(version)`,
		"if last := s.change.Entry.Version; !last.IsZero() {\nversion = last\n}\ns.checkpoint.listed(version)", simTests, "TestTheWatchResumesFromTheListsVersion",
	},
	{
		"list-ignores-uid", "internal/engine/stream/list.go",
		`same := known && previous.UID == entry.UID`,
		`same := known`, simTests, "TestAReusedNameIsDeletedThenAdded",
	},
	{
		"not-found-is-empty", "internal/engine/stream/run.go",
		`resource, err := s.config.Relocate(ctx, s.resource)`,
		"_ = s.inferDeletions(ctx, s.ledger.Keys())\nresource, err := s.config.Relocate(ctx, s.resource)", simTests, "TestTruthful",
	},
	{
		"list-from-cache", "internal/kube/api/request.go",
		`r.Query.Set("continue", token)`,
		"r.Query.Set(\"continue\", token)\n} else {\nr.Query.Set(\"resourceVersion\", \"0\")", simTests, "TestTheWatchResumesFromTheListsVersion",
	},

	// Rollbacks.
	{
		"skip-rollback-check", "internal/kube/monitor/check.go",
		`version < c.members[0].Position {`,
		`false {`, simTests, "TestARollbackIsFoundAndSaid",
	},
	{
		"believe-one-replica", "internal/engine/stream/rollback.go",
		`l.timesBehind >= monitor.Confirmations`,
		`l.timesBehind >= 1`, streamTests, "TestAListFromALaggingReplicaIsNotBelieved",
	},
	{
		"keep-epoch", "internal/engine/stream/rollback.go",
		`s.checkpoint.Epoch++`,
		``, simTests, "TestARollbackIsFoundAndSaid",
	},
	{
		"audit-backoff-outlives-outage", "internal/engine/stream/auditor.go",
		`a.earliest = f.ended.Add(min(wait, a.timing.grace()))`,
		`a.earliest = f.ended.Add(wait)`, simTests, "TestARollbackIsFoundPromptlyHoweverLongTheOutage",
	},
	{
		"no-audit-after-stuck-handler", "internal/engine/stream/step.go",
		`if s.report.consumerWasSlow() {`,
		`if false {`, simTests, "TestARollbackThatNewWritesHideIsFoundAfterTheHandlerWasStuck",
	},

	// Retrying.
	{
		"slow-search-adds-to-poll", "internal/engine/stream/failures.go",
		`missingPoll-o.lasted()`,
		`missingPoll`, streamTests, "TestDiscoveryThatHangsDoesNotSlowTheSearch",
	},
	{
		"ignore-retry-after", "internal/engine/stream/failures.go",
		`return max(backoff.Delay(count, limit), backoff.Jitter(o.err.RetryAfter))`,
		`return backoff.Delay(count, limit)`, streamTests, "TestRetryAfterIsObeyed",
	},
	{
		"refusals-never-slow-down", "internal/kube/monitor/report.go",
		`limit *= 20`,
		``, simTests, "TestAnAuditThatIsRefusedMakesNoBurstOfRequests",
	},
	{
		"never-reset-backoff", "internal/engine/stream/failures.go",
		`f.count, f.expiries = 0, 0`,
		``, streamTests, "TestAHealthyPeriodResetsTheBackoff",
	},
	{
		"no-jitter", "internal/support/backoff/backoff.go",
		`return d/2 + rand.N(d/2+1)`,
		`return d`,
		[]string{"./internal/support/backoff", "./internal/simtest"},
		"",
	},
	{
		"reuse-stalled-connection", "internal/kube/api/client.go",
		`p.failed(Stalled)`,
		``, simTests, "TestSilenceEndsInTime",
	},

	// The ledger.
	{
		"keep-visited-marks", "internal/engine/ledger/ledger.go",
		`l.table.rows[i].visited = false`,
		`_ = i`, ledgerTests, "",
	},
	{
		"compare-versions-as-text", "internal/engine/ledger/version.go",
		`v.Ordered() && v.number < w.number`,
		`v.Ordered() && w.Ordered() && v.String() < w.String()`, ledgerTests, "",
	},

	// Acknowledging and saving.
	{
		"save-before-acknowledgement", "consumer.go",
		`return c.dispatcher.Deliver(ctx, c.retries, e, size, func() { c.writer.Change(change) })`,
		"c.writer.Change(change)\nreturn c.dispatcher.Deliver(ctx, c.retries, e, size, func() {})", simTests, "TestAStopCommitsWhatWasAcknowledgedAndNoMore",
	},
	{
		"commit-before-flush", "internal/engine/dispatch/commit.go",
		"return early, nil\n\t\t}",
		"return early, nil\n}\nd.unsaved.puts, d.unsaved.deletes = d.config.Saved.Take()\n_ = d.save(ctx)", simTests, "TestNothingIsCommittedWhileFlushFails",
	},
	{
		"redeliver-all-but-first", "internal/engine/dispatch/commit.go",
		`for i := range d.batch.events {`,
		`for i := 1; i < len(d.batch.events); i++ {`, simTests, "TestAFailedFlushBringsItsEventsAgain",
	},
	{
		"save-deleted-objects", "internal/engine/state/writer.go",
		`case c.Type == watch.Deleted:`,
		`case c.Type == watch.Error:`, simTests, "TestACleanRestartDeliversExactlyWhatWasMissed",
	},
	{
		"resume-across-field-selectors", "internal/engine/state/edit.go",
		`if from.Labels != to.Labels || from.Fields != to.Fields {`,
		`if from.Labels != to.Labels {`, simTests, "TestAnEditedSelectorBeginsWithAList",
	},

	// Namespaces.
	{
		"use-partial-namespace-list", "internal/engine/group/namespaces.go",
		`return maps.Clone(s.namespaces), s.asOf, s.synced`,
		`return maps.Clone(s.namespaces), s.asOf, true`, simTests, "TestNamespacesLeaveAndJoinTheSelectionMeanwhile",
	},

	// The proxy.
	{
		"share-snapshots-between-tokens", "internal/proxy/callers.go",
		`c.caller = fmt.Sprintf("%x", sha256.Sum256([]byte(header)))`,
		`c.caller = fmt.Sprintf("%x", sha256.Sum256(nil))`, simTests, "TestASnapshotServesThePodsNextTokenAndNoOther",
	},
	{
		"lend-own-token-to-anonymous", "internal/kube/api/authorize.go",
		`if _, has := req.Header["Authorization"]; has && c.passesOn.Load() {`,
		`if req.Header.Get("Authorization") != "" && c.passesOn.Load() {`, simTests, "TestACallerWithoutRightsIsRefusedAtOnce",
	},
	{
		"heal-newest-first", "internal/proxy/difference.go",
		`return a.version.Compare(b.version)`,
		`return b.version.Compare(a.version)`, simTests, "TestLostHistoryIsHealedWhenTheClientsViewIsKnown",
	},
	{
		"look-ignores-retry-after", "internal/proxy/abandon/check.go",
		`time.Now().Before(c.notBefore[place]) || `,
		``, simTests, "TestTheLookForAnAbandonedWatchObeysRetryAfter",
	},
	{
		"take-any-view", "internal/proxy/snapshots.go",
		`if snap.scope == s && snap.hasToken(token) && !snap.ambiguous {`,
		`if snap.scope == s && !snap.ambiguous {`, simTests, "TestAWatchIsNotGivenTheViewOfAnotherVersion",
	},
}
