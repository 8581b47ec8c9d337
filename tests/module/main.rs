//! The provider module inside other programs: OpenSSL's own, HAProxy, nginx, and a host in C.

mod compare;
mod fixture;
mod haproxy;
mod lifecycle;
mod nginx;
mod openssl;
mod package;
mod programs;
