//! The provider module inside other programs.
