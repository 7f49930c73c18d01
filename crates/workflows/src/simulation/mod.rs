//! Every workflow, run for real against simulated nodes: on hosts and locally, with one and three control planes.
//!
//! Only the [`kw_cluster::connector::Connector`] is replaced, and the state is on disk. The [`world`] checks its
//! invariants after every call, so each test also shows that etcd kept its quorum.
//!
//! [`resumption`] kills each command, or cuts its connections, at the first and the last call of each step, and runs it
//! again. That is thousands of runs, and takes about an hour of one core, so only `KUBEWRIGHT_TEST_FULL=1` makes them
//! all. By default each case takes one kind of cluster, and one fault that a hash chooses.

mod admin;
mod agent;
mod api;
mod architectures;
mod connector;
mod engine;
mod etcd;
mod machine;
mod programs;
mod refusals;
mod resumption;
mod roll_back;
mod world;
