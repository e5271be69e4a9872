//go:build unix

package mirror

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestEachKeyIsAFileWithItsMode(t *testing.T) {
	simulate(t, func(s *scene) {
		s.Put(simapi.ConfigMaps, "shop/a", `{"data":{"text":"é\n","empty":"","x.url":"plain"},"binaryData":{"binary":"AP8="}}`)
		s.Put(secrets, "shop/a", `{"data":{"secret":"aHVudGVyMg=="}}`)
		s.start()
		s.isReady(true)
		s.has(keys{"text": "é\n", "empty": "", "x.url": "plain", "binary": "\x00\xff", "secret": "hunter2"})
		testkit.Equal(s.t, []fs.FileMode{s.stat("text").Mode(), s.stat("secret").Mode()}, []fs.FileMode{0o644, 0o600}, "modes")
		_ = s.stop()

		s.spec.Mode, s.spec.UniqueNames = 0o660, true
		s.delete("shop/a")
		s.start()
		s.has(keys{"namespace_shop.secret_a.secret": "hunter2"})
		testkit.Equal(s.t, s.stat("namespace_shop.secret_a.secret").Mode(), 0o660, "the mode that was given")
	})
}

func TestAFileGoesWithItsClaim(t *testing.T) {
	for _, stopped := range []bool{false, true} {
		t.Run(fmt.Sprint("stopped=", stopped), func(t *testing.T) {
			simulate(t, func(s *scene) {
				s.write("foreign", "x")
				s.put("shop/keys", "", keys{"stays": "1", "goes": "1"})
				s.put("shop/label", "", keys{"label": "1"})
				s.put("shop/moves", "old", keys{"moves": "1"})
				s.put("shop/deleted", "deep/er", keys{"deleted": "1"})
				s.start()
				before := s.stat("stays")
				if stopped {
					_ = s.stop()
					s.write(draftPrefix+"crash", "half")
				}
				s.put("shop/keys", "", keys{"stays": "1"})
				s.Put(simapi.ConfigMaps, "shop/label", `{"metadata":{"labels":{"hidden":"yes"}}}`)
				s.put("shop/moves", s.path("new"), keys{"moves": "1"})
				s.delete("shop/deleted")
				if stopped {
					s.start()
				}
				s.has(keys{"foreign": "x", "stays": "1", "new/moves": "1"})
				testkit.Equal(s.t, unchanged(s.path("stays"), before), true, "equal content was left alone")

				s.write("goes", "now another's")
				pass(time.Minute)
				_ = s.stop()
				s.start()
				s.has(keys{"foreign": "x", "stays": "1", "new/moves": "1", "goes": "now another's"})
				s.reloaded(2)
			})
		})
	}
}

func TestNothingGoesOrLosesToAPartialList(t *testing.T) {
	simulate(t, func(s *scene) {
		s.put("bank/a", "", keys{"only": "bank", "both": "bank"})
		s.put("shop/a", "", keys{"both": "shop", "other": "1"})
		s.start()
		_ = s.stop()

		s.refuse("bank")
		s.start()
		s.put("shop/a", "", keys{"both": "shop", "new": "1"})
		pass(time.Hour)
		s.has(keys{"only": "bank", "both": "bank", "new": "1"})
		s.isReady(false)

		s.delete("bank/a")
		s.refuse("none")
		pass(time.Minute)
		s.has(keys{"both": "shop", "new": "1"})
		s.isReady(true)
	})
}

func TestALostOrEditedFileIsPutBack(t *testing.T) {
	want := keys{"sub/a": "one", "sub/b": "two"}
	for name, damage := range map[string]func(*scene) error{
		"removed": func(s *scene) error { return os.Remove(s.path("sub/a")) },
		"edited":  func(s *scene) error { return os.WriteFile(s.path("sub/a"), []byte("other"), 0o644) },
		"mode":    func(s *scene) error { return os.Chmod(s.path("sub/a"), 0o600) },
		"all":     func(s *scene) error { return os.RemoveAll(s.dir) },
		"now a pipe": func(s *scene) error {
			return errors.Join(os.Remove(s.path("sub/a")), syscall.Mkfifo(s.path("sub/a"), 0o644))
		},
		"now a link": func(s *scene) error { return errors.Join(os.Remove(s.path("sub/a")), os.Symlink("b", s.path("sub/a"))) },
		"now a dir":  func(s *scene) error { return errors.Join(os.Remove(s.path("sub/a")), os.Mkdir(s.path("sub/a"), 0o755)) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *scene) {
				s.put("shop/a", "sub", keys{"a": "one", "b": "two"})
				s.start()
				testkit.Must(s.t, damage(s))
				pass(checkEvery + batchQuiet)
				s.has(want)
				testkit.Equal(s.t, s.stat("sub/a").Mode(), 0o644, "the mode")
				s.reloaded(2)

				_ = s.stop() // The record is back too.
				s.delete("shop/a")
				s.start()
				s.has(keys{})
			})
		})
	}
}

func TestAnEditThatKeepsSizeAndTimeIsFoundLater(t *testing.T) {
	simulate(t, func(s *scene) {
		s.put("shop/a", "", keys{"a": "one"})
		s.start()
		was := s.stat("a").ModTime()
		s.write("a", "two")
		testkit.Must(s.t, os.Chtimes(s.path("a"), was, was))
		pass(25 * checksPerRead * checkEvery)
		s.has(keys{"a": "one"})
	})
}

func TestTheSameObjectAlwaysWinsAPath(t *testing.T) {
	for _, order := range [][]string{{"bank/z", "shop/a", "shop/b"}, {"shop/b", "shop/a", "bank/z"}} {
		t.Run(order[0], func(t *testing.T) {
			simulate(t, func(s *scene) {
				s.start()
				for _, name := range order {
					s.put(name, "", keys{"file": name})
				}
				s.has(keys{"file": "bank/z"})
				s.logged(`winner="configmap bank/z" losers="[configmap shop/a configmap shop/b]"`, 1)
				for _, name := range []string{"bank/z", "shop/a", "shop/b"} {
					pass(time.Second)
					s.has(keys{"file": name})
					s.delete(name)
				}
				s.has(keys{})
			})
		})
	}
}

func TestAFolderWinsOverAFile(t *testing.T) {
	simulate(t, func(s *scene) {
		s.put("bank/file", "", keys{"x": "file"})
		s.start()
		s.put("shop/folder", "x/y/z", keys{"a": "1"})
		s.has(keys{"x/y/z/a": "1"})
		s.isReady(true)
		s.logged(`winner="a folder"`, 1)
		s.delete("shop/folder")
		pass(time.Second)
		s.has(keys{"x": "file"})
		s.isReady(true)
	})
}

func TestNothingLeadsOutsideTheFolders(t *testing.T) {
	simulate(t, func(s *scene) {
		outside, allowed := s.path("../outside"), s.path("../allowed")
		s.spec.Dirs = append(s.spec.Dirs, allowed)
		s.write("../outside/file", "theirs")
		refused := []string{"..", "../outside", outside, s.dir + "-sibling", "/", "a/../../outside", "a\x00b", strings.Repeat("x", 256), strings.Repeat("x/", 3000), ownPrefix + "x"}
		for i, folder := range refused {
			s.put(fmt.Sprint("shop/", i), folder, keys{"file": "ours"})
		}
		s.put("shop/keys", "", keys{"../outside/file": "ours", "..": "ours", "": "ours", draftPrefix: "ours"})
		s.put("shop/allowed", allowed+"/sub", keys{"file": "ours"})
		s.start()
		s.isReady(true)
		s.logged("key is not mirrored", len(refused)+4)

		testkit.Must(s.t, errors.Join(os.Symlink(outside, s.path("link")), os.Symlink(outside+"/file", s.path("file"))))
		s.put("shop/through", "link", keys{"file": "ours"})
		s.put("shop/onto", "", keys{"file": "ours"})
		s.logged("is a link", 1)
		s.isReady(true)
		s.dir = filepath.Dir(s.dir)
		testkit.Must(s.t, os.Remove(s.mirror.record.path))
		s.has(keys{"outside/file": "theirs", "allowed/sub/file": "ours", "files/file": "ours"})
	})
}

func TestAnAllowedFolderMayBeALinkInAnother(t *testing.T) {
	simulate(t, func(s *scene) {
		s.write("../linked/other", "theirs")
		s.write("own/file", "theirs")
		testkit.Must(s.t, os.Symlink(s.path("../linked"), s.path("link")))
		s.spec.Dirs = append(s.spec.Dirs, s.path("link"))
		s.put("shop/linked", "link", keys{"file": "ours"})
		s.write("plain", "theirs")
		s.put("shop/named-as-a-folder", "", keys{"own": "ours"})
		s.put("shop/in-a-file", "plain/x", keys{"file": "ours"})
		s.start()
		s.isReady(true)
		s.has(keys{"own/file": "theirs", "plain": "theirs"})
		testkit.Equal(s.t, testkit.Read(s.t, s.path("../linked/file")), "ours", "the file behind the link")
	})
}

func TestALostRecordIsBackBeforeAnyFile(t *testing.T) {
	simulate(t, func(s *scene) {
		s.put("shop/a", "", keys{"a": "1"})
		s.put("shop/b", "", keys{"b": "1"})
		s.start()
		testkit.Must(s.t, os.Remove(s.mirror.record.path))
		s.put("shop/a", "", keys{"a": "2"})
		testkit.Equal(s.t, strings.Contains(testkit.Read(s.t, s.mirror.record.path), `"Path":"b"`), true, "the record has the other file")
	})
}

func TestAFileThatWentWithItsObjectIsReloaded(t *testing.T) {
	simulate(t, func(s *scene) {
		s.put("shop/a", "", keys{"a": "1"})
		s.start()
		_ = s.stop()
		s.delete("shop/a")
		testkit.Must(s.t, os.Remove(s.path("a")))
		s.start()
		s.reloaded(2)
	})
}

func TestMirrorsOfOtherSelectionsShareAFolder(t *testing.T) {
	simulate(t, func(s *scene) {
		s.put("bank/a", "", keys{"bank": "1"})
		s.put("shop/a", "", keys{"shop": "1"})
		for _, namespace := range []string{"bank", "shop", "bank"} {
			s.spec.Selections[0].Namespaces = []string{namespace}
			s.start()
			_ = s.stop()
		}
		s.has(keys{"bank": "1", "shop": "1"})
	})
}

func TestOneReloadFollowsEachBatch(t *testing.T) {
	simulate(t, func(s *scene) {
		for i := range 300 {
			s.put(fmt.Sprint("shop/", i), "", keys{fmt.Sprint(i): "1"})
		}
		s.start()
		pass(time.Minute)
		s.reloaded(1)

		s.Put(simapi.ConfigMaps, "shop/0", `{"metadata":{"labels":{"a":"b"}}}`)
		pass(time.Minute)
		s.reloaded(1)

		for i := range 150 { // Changes that never pause for 15 s.
			s.put("shop/0", "", keys{"0": fmt.Sprint(i)})
			pass(100 * time.Millisecond)
		}
		s.reloaded(2)
		pass(batchQuiet)
		s.reloaded(3)
	})
}

func TestAReloadIsRetriedAcrossARestartAndReadinessDoesNotWait(t *testing.T) {
	simulate(t, func(s *scene) {
		commands := 0
		s.spec.Reloads = slices.Insert(s.spec.Reloads, 0, Reload{Do: func(context.Context) error { commands++; return nil }})
		s.failing.Store(new(errors.New("not up yet")))
		s.put("shop/a", "", keys{"a": "1"})
		s.start()
		s.isReady(true)
		pass(time.Minute)
		testkit.Equal(s.t, commands, 1, "runs of the reload that works")
		s.logged("not up yet", 1)
		_ = s.stop()

		s.start()
		s.put("shop/a", "", keys{"a": "2"})
		pass(time.Minute)
		s.failing.Store(new(error))
		pass(time.Hour)
		s.reloaded(1)
		_ = s.stop()
		s.start()
		s.reloaded(1)
	})
}

func TestOnlyTheFirstFilesOfAFolderCanSkipTheReload(t *testing.T) {
	simulate(t, func(s *scene) {
		s.spec.Reloads[0].SkipFirst = true
		s.put("shop/a", "", keys{"a": "1"})
		s.start()
		s.reloaded(0)
		s.put("shop/a", "", keys{"a": "2"})
		pass(time.Second)
		s.reloaded(1)
		_ = s.stop()
		s.delete("shop/a")
		s.start()
		s.reloaded(2)
	})
}

func TestExitOnSync(t *testing.T) {
	simulate(t, func(s *scene) {
		s.spec.ExitOnSync = true
		s.put("shop/a", "", keys{"a": "1"})
		s.failing.Store(new(errors.New("not up yet")))
		s.start()
		pass(time.Minute)
		testkit.Equal(s.t, errors.Is(s.stop(), ErrReload), true, "it gave up the reload")
		s.has(keys{"a": "1"})

		s.failing.Store(new(error))
		s.start()
		testkit.Equal(s.t, errors.Is(s.stop(), ErrDone), true, "it was done")
		s.reloaded(1)
	})
}

func TestAnIdleHourFetchesNoBody(t *testing.T) {
	simulate(t, func(s *scene) {
		s.put("shop/a", "", keys{"a": "1"})
		s.start()
		before := len(s.Requests())
		pass(2 * time.Hour)
		audits := 0
		for _, r := range s.Requests()[before:] {
			switch {
			case strings.Contains(r.Accept, "PartialObjectMetadata"):
				audits++
			case r.Verb != "watch" || r.Query.Has("sendInitialEvents"):
				s.t.Errorf("it asked for bodies: %+v", r)
			}
		}
		testkit.Equal(s.t, audits > 0, true, "it has read metadata")
	})
}

// This record stands for every user's. Never change it: a new format gets a sample of its own.
func TestTheSampleOfARecord(t *testing.T) {
	simulate(t, func(s *scene) {
		s.write(".steadywatch-4b749e34f4552e60", `# The files that steadywatch mirror owns.
# {"Reload":true}
# {"Path":"sub/gone","Owner":{"Namespace":"shop","Name":"gone","Kind":"secret"}}
# {"Path":"foreign","Own
# {"Path":"../outside","Owner":{"Namespace":"shop","Name":"gone","Kind":"secret"}}`)
		for _, name := range []string{"sub/gone", "foreign", "../outside"} {
			s.write(name, "x")
		}
		s.start()
		s.has(keys{"foreign": "x"})
		s.stat("../outside")
		s.reloaded(1)
	})
}
