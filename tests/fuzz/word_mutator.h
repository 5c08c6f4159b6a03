#pragma once

#include <string>

namespace braid::fuzz {

/// The text with a few changes that keep its syntax: a number replaced, at one place or at all, a
/// word replaced by another of the text, or a line dropped or repeated.
std::string mutate_words(std::string text, unsigned seed);

}  // namespace braid::fuzz
