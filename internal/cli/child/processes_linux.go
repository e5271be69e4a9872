package child

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// dieWithParent covers a kill -9, after which nobody is left to end the command.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

func processes(marker string) ([]processInfo, error) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil, errors.New("/proc is missing, or is that of another PID namespace")
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	var all []processInfo
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // It may have ended since.
		m, alive := parseStat(pid, stat)
		if !alive {
			continue
		}
		environ, _ := os.ReadFile("/proc/" + entry.Name() + "/environ") // Another user's cannot be read.
		m.marked = bytes.Contains(environ, []byte(marker))
		all = append(all, m)
	}
	return all, nil
}

func parseStat(pid int, stat []byte) (m processInfo, alive bool) {
	// The fields after the name, which may hold anything. See proc_pid_stat(5).
	const state, parent, group, threads, startTime = 0, 1, 2, 17, 19
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startTime || fields[state] == "Z" && fields[threads] == "1" {
		return processInfo{}, false
	}
	m.identity = identity{pid, fields[startTime]}
	m.parent, _ = strconv.Atoi(fields[parent])
	m.group, _ = strconv.Atoi(fields[group])
	return m, true
}
