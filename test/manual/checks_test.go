package manual_test

// checks says how each sample is run. The first row that matches takes it.
var checks = []check{
	// follow
	{match: `steadywatch follow pods -n shop$`, run: healsFaults},
	{match: `steadywatch follow pods -A( -o json)?$`, run: followsAllPods},
	{match: `steadywatch follow pods -A -l app=db$`, run: printsATable},
	{match: `steadywatch follow pods -n shop -o json$`, run: printsAPod},
	{match: `steadywatch follow deploy,svc `, run: followsTwoByTwo},
	{match: `steadywatch follow secret/tls `, run: waitsForASecret},
	{match: `\S+ is not live: `, run: explainsUnreadiness},

	// Recipes and sinks
	{match: `steadywatch follow pods .* ./count.sh$`, with: []string{`#!/bin/sh\n# count.sh`, `ls finished`}, run: countsFinishedPods},
	{match: `steadywatch mirror configmaps,secrets `, run: mirrorsConfigMaps},
	{match: `steadywatch follow events .* --webhook "\$URL"`, run: shipsWarnings},
	{match: `steadywatch follow events .* --webhook https://example.com/`, with: []string{`echo "whsec_`}, run: postsEvents},
	{page: "docs/getting-started.md", match: `steadywatch follow pods .* --for 5m `, run: alertsAService},
	{page: "docs/guides/recipes.md", match: `steadywatch follow pods .* --for 5m `, with: []string{`UNREADY=`}, run: alertsAService},
	{match: `steadywatch follow deployment/web `, run: waitsForARollout},
	{match: `steadywatch follow secrets .* diff$`, with: []string{`steadywatch follow secrets .* jsonpath=`}, run: showsWhatChanges},
	{match: `steadywatch follow pods .* --dead-letter `, with: []string{`cat dead`}, run: setsAside},
	{match: `steadywatch follow pods .* --nats nats://nats:4222$`, with: []string{`nats-server .* --addr 127`}, run: publishes},
	{match: `steadywatch follow pods .* --nats nats://a:4222,`, with: []string{`nats-server .* --name a `}, run: failsOver},

	// Expressions
	{match: `--when 'object.status.phase in`, run: passes("pods", "MODIFIED Failed")},
	{match: `--when 'object.status.conditions`, run: passes("pods", "MODIFIED Running")},
	{match: `--on-change 'object.spec.template`, run: passes("deployments", "ADDED generation 1", "MODIFIED generation 2")},
	{match: `--on-change '\[`, run: passes("deployments", "ADDED generation 1", "MODIFIED generation 3", "MODIFIED generation 3")},
	{match: `--filter 'type ==`, run: passes("pods", "DELETED Failed")},
	{match: `--filter 'object.spec.replicas <`, run: passes("deployments", "MODIFIED generation 3")},
	{match: `--body '`, run: buildsABody},

	// proxy and drill
	{match: `steadywatch proxy .*-- python controller.py$`, run: wrapsAProgram},
	{match: `steadywatch proxy --dir /run/steadywatch `, run: servesAsASidecar},
	{match: `steadywatch drill .*-- (python controller.py|./operator)$`, run: drillsAProgram},
	{match: `steadywatch drill .*-- kubectl `, run: drillsKubectl},

	// inject
	{match: `steadywatch inject .*operator.yaml`, run: injects},
	{page: "docs/guides/pod.md", match: `helm \w+ `, run: runBy("test/deploy", "TestHelm")},

	// Go
	{page: "README.md", match: `w, err := `, run: goPrints("printPods", "ADDED shop web-0 Pending")},
	{page: "doc.go", match: `w, err := `, run: goPrints("recordPods", "ADDED shop web-0 Pending")},
	{match: `store, err := `, run: resumes},
	{match: `type Pod struct`, run: answersInAnOutage},
	{match: `func TestHandler`, run: isTestHandler},
	{match: `package main`, run: runsAsAProgram},
	{match: `cluster, err := `, run: goPrints("shareCluster", "(?s)ADDED shop web-0.*synced")},
	{match: `healer, err := .*NewManager`, run: goPrints("healManager", "(?s)cached web-0.*healed pods")},
	{page: "docs/guides/drill.md", match: `proxy, err := `, run: goPrints("failWatches", "fired: true")},
	{page: "faults/doc.go", match: `proxy, err := `, run: goPrints("stallWatch", "fired: true")},
	{match: `w, err := .*LabelSelector`, run: followsThroughAnOutage},
	{match: `w, err := .*KeepObjects`, with: []string{`healer, err := `}, run: matchesAnInformer},

	// Controllers
	{page: "ctrlcache/doc.go", match: `mgr, err := `, run: goPrints("newCache", "reconciled web-0")},
	{match: `options.NewCache = `, run: waitsForACRD},
	{match: `go get \S+/ctrlcache$`, run: runBy("test/install", "TestControllerCache")},

	// Installing
	{match: `steadywatch version$`, run: printsTheVersion},
	{match: `source <\(steadywatch completion bash\)`, run: loadsInBash},

	// In a clone
	{match: `go doc -all \.$`, run: printsInClone("func New[T any]")},
	{match: `go doc \S+/faults$`, run: printsInClone("func Stall()")},

	// What is only checked: it is no whole command, takes minutes, or needs more than Go.
	{match: `([A-Z_]+=\S+ )*make `, run: hasTarget},
	{match: `go (-C test )?test `, run: selectsATest},
	{match: `\.ci/\w+$`, run: isAScript},
	{match: `go install \S+@latest$`, run: isAProgram},
	{match: `go mod tidy$`, run: isAGoCommand},
	{match: `docker build `, run: namesAStage},
	{match: `.*steadywatch completion (zsh|fish|powershell)`, run: printsAScript},
	{match: `steadywatch follow RESOURCE`, run: isUsage},
	{match: `(steadywatch )?(follow|mirror|proxy|inject|drill|completion)( -o json| --k8s-sidecar| --quick| --help| -- COMMAND)?$`, run: parses},
	{match: `kubectl (get -w|wait --timeout)`, run: parses},
	{match: `stateDiagram|flowchart`, run: isADiagram},

	// What another suite runs
	{page: "docs/comparison.md", match: `(proxy|follow pods) --`, run: parses}, // TestFiveFailures takes them from the page.
	{page: "docs/guides/expressions.md", match: `at 1:1: `, run: runBy("internal/rule/expr", "TestManual")},
	{match: `kubectl apply -f deploy/follow.yaml$`, run: isAppliedBy("TestFollowPublishesThroughATakeover")},
	{match: `kubectl apply -n shop -f deploy/sidecar.yaml$`, run: isAppliedBy("TestSidecarServesItsProgram")},
	{page: "deploy/README.md", match: `crane push `, run: runBy("test/deploy", "TestTheLayoutIsPushed")},
	{match: `go install \./`, run: isInInstall},
	{page: "docs/guides/install.md", run: runBy("test/install", "TestManualHasNoCommandThatIsNotRun")},
}
