// Package mirror keeps files equal to the keys of ConfigMaps and Secrets.
//
// An event becomes claims on paths (claims.go). Each of those paths is then made to match its
// winning claim (files.go). Only checksums are kept, so a path that needs other content than the
// event's stays pending until its object has been fetched (repair.go).
//
// Whoever can label an object chooses its keys and annotations. So folders and the hosts of
// downloads must be allowed first, and a download gets no credentials. Otherwise such a user could
// write anywhere, or get the reload's password.
//
// The mirror owns the paths that objects claim or have claimed (record.go). Empty folders stay. A
// folder wins over a file of the same path, and when a winner goes, the next claim takes over.
package mirror
