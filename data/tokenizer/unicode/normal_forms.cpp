#include "data/tokenizer/unicode/normal_forms.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/unicode.h"
#include "data/tokenizer/unicode/unicode_changes.h"

namespace kerf {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

constexpr char32_t kEndOfDecomposing = 0x30000;

int combining_class(utf8proc_int32_t character) {
  return utf8proc_get_property(character)->combining_class;
}

void append_decomposed(char32_t character, bool is_compatible, CodePoints& out) {
  std::array<utf8proc_int32_t, 32> parts{};  // the longest has 18
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0));
  const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character),
                                                         parts.data(), parts.size(), options, nullptr);
  out.insert(out.end(), parts.begin(), parts.begin() + count);
}

void compose(CodePoints& characters) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters), options));
}

// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(CodePoints& characters) {
  for (auto run = characters.begin(); run != characters.end();) {
    const auto end = std::find_if(run, characters.end(), [](auto one) { return combining_class(one) == 0; });
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end == run ? end + 1 : end;
  }
}

// How a character takes part in a form.
enum class FormRole : uint8_t {
  inert,    // it stays, and nothing reaches across it
  base,     // it stays unless what follows changes it
  changing  // it may change, move, or join what precedes it
};

std::vector<FormRole> find_form_roles(bool composes, bool is_compatible) {
  std::vector<FormRole> roles(kEndOfDecomposing, FormRole::inert);
  const auto raise = [&](char32_t character, FormRole role) {
    roles[character] = std::max(roles[character], role);
  };
  CodePoints parts;
  for (char32_t character = 0; character < kEndOfDecomposing; ++character) {
    const auto code = static_cast<utf8proc_int32_t>(character);
    parts.clear();
    append_decomposed(character, is_compatible, parts);
    const bool stays = parts.size() == 1 && parts[0] == code;
    if ((stays && combining_class(code) == 0) || find_range(kLateInNormalForms, character) != nullptr)
      continue;
    CodePoints whole = parts;
    if (composes) compose(whole);
    if (stays || whole != CodePoints{code}) {
      raise(character, FormRole::changing);
      continue;
    }
    raise(character, FormRole::base);
    raise(parts[0], FormRole::base);
    for (size_t i = 1; i < parts.size(); ++i) raise(parts[i], FormRole::changing);
  }
  return roles;
}

class NormalFormStep final : public TextStep {
 public:
  NormalFormStep(bool composes, bool is_compatible)
      : composes_(composes),
        is_compatible_(is_compatible),
        roles_(find_form_roles(composes, is_compatible)) {}

  // Only the runs of changing characters, each with the base before it, go through utf8proc.
  void apply(std::string_view text, TextStart start, StepState& state) const override {
    state.buffer.clear();
    CodePoints run;
    size_t done = 0;
    for (size_t at = 0; at < text.size();) {
      size_t begin = at;
      if (role_of(read_character(text, at)) != FormRole::changing) continue;
      if (begin > 0 && role_of(last_character(text.substr(0, begin))) == FormRole::base)
        begin = character_before(text, begin);
      for (size_t next = at; next < text.size() && role_of(read_character(text, next)) == FormRole::changing;)
        at = next;
      state.buffer.append(text, done, begin - done);
      append_normalized(text.substr(begin, at - begin), run, state.buffer);
      done = at;
    }
    state.pass(done == 0 ? text : state.buffer.append(text, done), start);
  }

  // A character that is not changing comes through as it is when an inert one follows.
  bool allows_cut(Seam& seam) const override {
    return role_of(seam.before) != FormRole::changing && role_of(seam.after) == FormRole::inert;
  }

  std::string describe() const override {
    return fmt::format("NF{}{}", is_compatible_ ? "K" : "", composes_ ? "C" : "D");
  }

 private:
  FormRole role_of(char32_t character) const {
    return character < kEndOfDecomposing ? roles_[character] : FormRole::inert;
  }

  void append_normalized(std::string_view text, CodePoints& characters, std::string& out) const {
    characters.clear();
    for (size_t at = 0; at < text.size();)
      append_decomposed(read_character(text, at), is_compatible_, characters);
    order_marks(characters);
    if (composes_) compose(characters);
    for (const utf8proc_int32_t character : characters) append_character(character, out);
  }

  bool composes_;
  bool is_compatible_;
  std::vector<FormRole> roles_;
};

}  // namespace

std::unique_ptr<TextStep> normal_form_step(bool composes, bool is_compatible) {
  return std::make_unique<NormalFormStep>(composes, is_compatible);
}

}  // namespace kerf
