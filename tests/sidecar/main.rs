//! The sidecar beside real certificate authorities, databases and tunnels.
