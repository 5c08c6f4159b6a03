#pragma once

#include <stdexcept>

namespace braid {

/// The base of everything that Braid throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file, program, tensor or setting is wrong. Nothing has run.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The input is well formed, but asks for something that Braid cannot do.
class UnsupportedError : public InputError {
 public:
  using InputError::InputError;
};

/// One plan was asked for, but a size depends on what the run computes. `Model::run` runs such a
/// model in stages.
class DependsOnDataError : public UnsupportedError {
 public:
  using UnsupportedError::UnsupportedError;
};

/// A plan could race or deadlock, and was not run.
class VerificationError : public Error {
 public:
  using Error::Error;
};

/// A device or an instruction failed.
class RunError : public Error {
 public:
  using Error::Error;
};

}  // namespace braid
