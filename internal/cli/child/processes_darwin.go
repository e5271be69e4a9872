package child

import (
	"bytes"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

func dieWithParent(*syscall.SysProcAttr) {}

func processes(marker string) ([]processInfo, error) {
	table, err := unix.SysctlKinfoProcSlice("kern.proc.all")
	if err != nil {
		return nil, err
	}
	const zombie = 5 // SZOMB
	var all []processInfo
	for i := range table {
		p := &table[i]
		if p.Proc.P_stat == zombie {
			continue
		}
		pid := int(p.Proc.P_pid)
		environ, _ := unix.SysctlRaw("kern.procargs2", pid) // Another user's cannot be read.
		all = append(all, processInfo{
			identity: identity{pid, fmt.Sprint(p.Proc.P_starttime)},
			parent:   int(p.Eproc.Ppid), group: int(p.Eproc.Pgid), marked: bytes.Contains(environ, []byte(marker)),
		})
	}
	return all, nil
}
