package deploy_test

import (
	"os"
	"syscall"
	"testing"
)

// confine changes a child's root and user. In a user namespace of its own, that
// takes no privilege and gives none.
func confine(_ *testing.T, root string, uid, gid int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: os.Getgid(), Size: 1}},
		Chroot:      root,
	}
}
