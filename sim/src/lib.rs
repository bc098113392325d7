//! A simulated ConnectX card beneath the real rdma-core.
