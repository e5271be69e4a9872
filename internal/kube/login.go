package kube

// Problems returns what only a restart of the process can mend.
func (c *Cluster) Problems() []string {
	c.mu.Lock()
	client := c.current.Client
	c.mu.Unlock()
	if client == nil {
		return nil
	}
	if err := client.Login().Problem(); err != nil {
		return []string{err.Error()}
	}
	return nil
}
