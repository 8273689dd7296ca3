// Package sim runs up to four real daemons on simulated time, disks, processes, etcd and
// API servers, and cuts them off at each of their effects. docs/simulation.md describes it.
package sim
