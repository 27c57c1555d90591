#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace kerf {

// A token that is found in text as it stands, before the text is cut into words.
struct AddedToken {
  std::string content;  // not empty
  int32_t id = 0;
  // Whether it swallows the white space on that side.
  bool strips_left = false;
  bool strips_right = false;
};

class AddedTokens {
 public:
  void add(AddedToken token);

  // Appends the id of each token in the UTF-8 text, taking the leftmost and then the longest. The text around
  // them goes to `encode_rest`, in its turn.
  void encode(std::string_view text, std::vector<int32_t>& ids,
              const std::function<void(std::string_view)>& encode_rest) const;

 private:
  const AddedToken* find_at_start(std::string_view text) const;

  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // longest first
};

}  // namespace kerf
