package drill_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
	"github.com/steadywatch/steadywatch/internal/testkit/wsclient"
)

// A testClient is a small client. The zero value is correct, and each field is a bug.
type testClient struct {
	exitsOn, quitsOn, hotLoopsOn, repeatsOn, hangsOn symptom

	namespace          string // no bug: all by default
	webSocket          bool   // no bug: it watches over one
	slowToRetry        bool   // no bug: it waits for longer than a fault lasts
	streams            bool   // no bug: it tries a streaming list first
	ignoresRetryAfter  bool
	trustsLastVersion  bool // to have no more events
	keepsConnection    bool // after a silence
	watchesFromNothing bool // when it reconnects
	watchesFromNewest  bool // it asks the server where that is
	watchesFromItem    bool // the last of the list
	neverAdvances      bool
	doublesWatches     bool
	takesPartForWhole  bool // of a list
	watchesAfter410    bool // from no version, in place of a list
	obeysDiscovery     bool // whenever that lacks the resource
	parsesChunks       bool // each as an event
	listsOnAnyContinue bool
}

// A symptom is what ended a request, as "PHASE: CAUSE". A bug names one, a cause alone, or "any".
type symptom string

type failure struct {
	phase, cause string
	retryAfter   time.Duration
}

func (f *failure) is(t symptom) bool {
	return t == "any" || t == symptom(f.cause) || t == symptom(f.phase+": "+f.cause)
}

func (b testClient) on(r simapi.Resource) program {
	return func(ctx context.Context, cfg *rest.Config) (err error) {
		s := &session{testClient: b, resource: r, host: cfg.Host, dialer: connrotation.NewDialer(cfg.Dial)}
		cfg.Dial = s.dialer.DialContext
		if b.webSocket {
			cfg.NextProtos = []string{"http/1.1"}
		}
		if s.client, err = rest.HTTPClientFor(cfg); err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(ctx)
		defer func() { cancel(); s.background.Wait(); s.dialer.CloseAll() }()
		return s.run(ctx)
	}
}

type session struct {
	testClient
	resource   simapi.Resource
	host       string
	client     *http.Client
	dialer     *connrotation.Dialer
	background sync.WaitGroup

	listed, watched, streamed bool
	version                   string
}

func (s *session) run(ctx context.Context) error {
	for ctx.Err() == nil {
		f := s.step(ctx)
		wait := 500 * time.Millisecond
		if s.slowToRetry {
			wait = 5 * time.Second
		}
		switch {
		case f == nil:
			continue
		case f.is(s.exitsOn):
			return errors.New(f.cause)
		case f.is(s.quitsOn), f.cause == "unlisted" && s.obeysDiscovery:
			<-ctx.Done()
		case f.is(s.hotLoopsOn):
			wait = time.Millisecond
		case f.is(s.repeatsOn):
		case f.cause == "silence" && !s.keepsConnection:
			s.dialer.CloseAll()
		case f.phase == "list" && s.takesPartForWhole:
			s.listed = true
		case f.cause == "410" && s.watchesAfter410:
			s.version = ""
		case f.cause == "410", f.cause == "ERROR 410", f.cause == "504":
			s.listed = false
		}
		if !s.ignoresRetryAfter {
			wait = max(wait, f.retryAfter)
		}
		sleep(ctx, wait)
	}
	return nil
}

func (s *session) step(ctx context.Context) *failure {
	if s.listed {
		return s.watch(ctx)
	}
	if f := s.discover(ctx, "/apis/apps/v1"); f != nil && f.is(s.exitsOn) {
		return f
	}
	if s.obeysDiscovery && s.discover(ctx, s.groupPath()) != nil {
		return &failure{phase: "discovery", cause: "not yet"}
	}
	if s.streams && !s.streamed {
		s.streamed = true
		query := url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "sendInitialEvents": {"true"}, "resourceVersionMatch": {"NotOlderThan"}}
		return s.get(ctx, "list", s.path(query), s.readEvents)
	}
	return s.list(ctx)
}

func (s *session) groupPath() string {
	if s.resource.Group == "" {
		return "/api/v1"
	}
	return "/apis/" + s.resource.Group + "/v1"
}

func (s *session) path(query url.Values) string {
	scope := s.groupPath()
	if s.namespace != "" {
		scope += "/namespaces/" + s.namespace
	}
	return scope + "/" + s.resource.Plural + "?" + query.Encode()
}

// get gives read the body of a 200. read returns the cause of its end, if that is a symptom.
func (s *session) get(ctx context.Context, phase, path string, read func(io.Reader) (cause string, _ error)) *failure {
	if s.hangsOn != "silence" {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, 12*time.Second)
		defer cancel()
	}
	f := &failure{phase: phase}
	r, _ := http.NewRequestWithContext(ctx, http.MethodGet, s.host+path, nil)
	if s.webSocket && phase == "watch" {
		wsclient.Handshake(r.Header)
	}
	response, err := s.client.Do(r)
	if err == nil {
		defer response.Body.Close()
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		f.cause, f.retryAfter = strconv.Itoa(response.StatusCode), time.Duration(seconds)*time.Second
		switch response.StatusCode {
		case http.StatusOK:
			f.cause, err = read(response.Body)
		case http.StatusSwitchingProtocols:
			defer context.AfterFunc(ctx, func() { response.Body.Close() })()
			f.cause, err = read(&wsclient.Plain{Body: response.Body})
			err = cmp.Or(ctx.Err(), err)
		}
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		f.cause = "silence"
	case errors.Is(err, syscall.ECONNREFUSED):
		f.cause = "refused"
	case err != nil:
		f.cause = "broken"
	case f.cause == "":
		return nil
	}
	return f
}

func (s *session) discover(ctx context.Context, path string) *failure {
	return s.get(ctx, "discovery", path, func(r io.Reader) (string, error) {
		body, err := io.ReadAll(r)
		if path == s.groupPath() && !bytes.Contains(body, []byte(strconv.Quote(s.resource.Plural))) {
			return "unlisted", err
		}
		return "", err
	})
}

type listPage struct {
	Metadata struct {
		ResourceVersion string
		Continue        *string
	}
	Items []metav1.PartialObjectMetadata
}

func (s *session) page(ctx context.Context, limit, token string) (page listPage, _ *failure) {
	f := s.get(ctx, "list", s.path(url.Values{"limit": {limit}, "continue": {token}}), func(r io.Reader) (string, error) {
		err := json.NewDecoder(r).Decode(&page)
		if _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); !wrongType {
			return "", err
		}
		if s.repeatsOn == "wrong type" {
			return "wrong type", nil
		}
		return "", nil
	})
	return page, f
}

func (s *session) list(ctx context.Context) *failure {
	for token := ""; ; {
		page, f := s.page(ctx, "500", token)
		if f != nil {
			return f
		}
		if s.version = page.Metadata.ResourceVersion; s.watchesFromItem {
			s.version = page.Items[len(page.Items)-1].ResourceVersion
		}
		next := page.Metadata.Continue
		if next == nil || *next == "" && !s.listsOnAnyContinue {
			s.listed = true
			return nil
		}
		token = *next
		sleep(ctx, time.Millisecond)
	}
}

func (s *session) watch(ctx context.Context) *failure {
	again := s.watched
	s.watched = true
	switch {
	case again && s.watchesFromNothing:
		s.version = ""
	case again && s.watchesFromNewest:
		page, _ := s.page(ctx, "1", "")
		s.version = page.Metadata.ResourceVersion
	}
	path := s.path(url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "timeoutSeconds": {"10"}, "resourceVersion": {s.version}})
	if again && s.doublesWatches {
		s.background.Go(func() {
			s.get(ctx, "watch", path, func(r io.Reader) (string, error) { _, err := io.Copy(io.Discard, r); return "", err })
		})
	}
	if s.obeysDiscovery {
		return s.watchWhileListed(ctx, path)
	}
	return s.get(ctx, "watch", path, s.readEvents)
}

func (s *session) watchWhileListed(ctx context.Context, path string) *failure {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	unlisted := errors.New("unlisted")
	s.background.Go(func() {
		for sleep(ctx, 500*time.Millisecond) {
			if f := s.discover(ctx, s.groupPath()); f != nil && (f.is("unlisted") || f.is("404")) {
				stop(unlisted)
			}
		}
	})
	f := s.get(ctx, "watch", path, s.readEvents)
	if errors.Is(context.Cause(ctx), unlisted) {
		f.cause = "unlisted"
	}
	return f
}

func (s *session) readEvents(body io.Reader) (cause string, _ error) {
	lines := bufio.NewReader(body)
	for {
		if _, err := lines.Peek(1); err == nil && s.parsesChunks && lines.Buffered() < 64 {
			return "garbage", nil
		}
		line, err := lines.ReadBytes('\n')
		switch {
		case errors.Is(err, io.EOF) && len(line) > 0:
			return "fragment", nil
		case errors.Is(err, io.EOF):
			return "end", nil
		case err != nil:
			return "", err
		}
		var e struct {
			Type   string
			Object struct {
				Code     int
				Metadata struct {
					Name, ResourceVersion string
					Annotations           map[string]string
				}
			}
		}
		switch {
		case json.Unmarshal(line, &e) != nil:
			return "garbage", nil //nolint:nilerr // To this client it is how the watch ended.
		case e.Type == "ERROR":
			return fmt.Sprint("ERROR ", e.Object.Code), nil
		case e.Object.Metadata.Name == "" && s.exitsOn == "no name":
			return "no name", nil
		case s.neverAdvances:
		case e.Type == "BOOKMARK", s.trustsLastVersion:
			s.version = e.Object.Metadata.ResourceVersion
			s.listed = s.listed || e.Object.Metadata.Annotations[metav1.InitialEventsAnnotationKey] != ""
		default:
			version, _ := strconv.Atoi(e.Object.Metadata.ResourceVersion)
			s.version = strconv.Itoa(version - 1)
		}
	}
}
