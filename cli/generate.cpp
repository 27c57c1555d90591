#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <cstdio>
#include <set>

#include "checkpoint/changed_models.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/exchange.h"
#include "coordinator/config/reader.h"
#include "coordinator/setup/backend_choice.h"
#include "coordinator/setup/cores.h"
#include "core/hub_cache.h"
#include "core/stopwatch.h"
#include "data/tokenizer/tokenizer.h"
#include "worker/backend/backend.h"
#include "worker/loops/decoder.h"
#include "worker/loops/sampler.h"
#include "worker/state/state_files.h"

namespace kerf {
namespace {

// What the model goes on from, and how its tokens are shown.
struct Prompt {
  std::vector<int32_t> ids;
  std::unique_ptr<Tokenizer> tokenizer;  // none for --ids
  std::set<int32_t> stops;
  bool is_empty = false;  // so the first new token starts a text

  std::string show(int32_t id, int64_t index) const {
    if (!tokenizer) return fmt::format("{}{}", index > 0 ? "," : "", id);
    return is_empty && index == 0 ? tokenizer->decode_first(id) : tokenizer->decode(id);
  }
};

Prompt prompt_of_ids(std::string text) {
  Prompt prompt;
  std::erase(text, '\n');
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find(',', begin), text.size());
    std::string_view word = std::string_view(text).substr(begin, end - begin);
    while (word.starts_with(' ')) word.remove_prefix(1);
    while (word.ends_with(' ')) word.remove_suffix(1);
    const auto [rest, failure] = std::from_chars(word.begin(), word.end(), prompt.ids.emplace_back());
    if (failure != std::errc{} || rest != word.end())
      throw InputError("--ids has `{}`; give ids with commas between, as in 5,6,7", word);
    begin = end + 1;
  }
  return prompt;
}

Prompt prompt_of_text(const std::string& text, const StoredModel& source, const proto::DataConfig& data,
                      bool is_chat) {
  proto::TokenizerInfo info = source.tokenizer();
  const bool is_bytes = data.tokenizer() == ByteTokenizer::kName;
  if (data.has_tokenizer()) {
    info.Clear();
    info.set_kind(is_bytes ? data.tokenizer() : "external");
    if (!is_bytes && !fs::exists(locate(data.tokenizer())))
      throw InputError("data.tokenizer={} does not exist{}", data.tokenizer(),
                       advice_on_hub_name(data.tokenizer()));
  }
  Prompt prompt;
  try {
    prompt.tokenizer =
        open_tokenizer(data.has_tokenizer() ? locate(data.tokenizer()) : source.folder(), info);
  } catch (const UnsupportedTokenizer& lack) {
    throw InputError("{}; give --ids, or data.tokenizer", lack.what());
  }
  const Tokenizer& tokenizer = *prompt.tokenizer;
  const std::vector<int32_t> own = tokenizer.encode(text);
  prompt.is_empty = own.empty();
  prompt.ids = named_start(&tokenizer, data.bos(), "data.bos")
                   .value_or(start_of_document_of(tokenizer, source.tokenizer()));
  prompt.ids.insert(prompt.ids.end(), own.begin(), own.end());
  const std::vector<int32_t> stops = stop_ids_of(source.folder(), source.tokenizer(), &tokenizer);
  prompt.stops.insert(stops.begin(), stops.end());
  if (prompt.ids.empty() && !is_chat) {  // in training, a document starts after the end of another
    const std::optional<int32_t> end = end_of_document_of(tokenizer, info);
    if (!end)
      throw InputError("--prompt is empty, and the tokenizer has no token that ends documents to start from");
    prompt.ids.push_back(*end);
  }
  return prompt;
}

void print_now(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output");
  }
}

class GenerateCommand final : public Command {
 public:
  Usage usage() override {
    return {
        "generate",
        "Print a model's continuation of a prompt, or chat with it",
        {model_argument(model_),
         overrides_argument(overrides_, fmt::format("As section.key=value: {}", fmt::join(keys_, ", ")),
                            keys_),
         {"--prompt", &text_, "The text to go on from"},
         {"--ids", &ids_, "Ids to go on from instead, as in 5,6,7; new ids are then printed"},
         {"--chat", &chat_,
          "Reply to --prompt through the model's chat template; without one, to each line of input"},
         {"--system", &system_, "The system turn of a chat"},
         {"--max-tokens", &max_tokens_,
          "The most tokens to add. Default: 256, or fewer if the model's positions end first"},
         {"--temperature", &sampling_.temperature, "Divides the logits; 0 always takes the likeliest token"},
         {"--top-k", &sampling_.top_k, "Choose among this many of the likeliest tokens; 0 is all"},
         {"--top-p", &sampling_.top_p,
          "Choose among the likeliest tokens that have this much of the probability"},
         {"--seed", &sampling_.seed, "The same seed gives the same text"},
         {"--stats", &stats_, "Print the speed and the cache's size on standard error, as JSON"}},
        "kerf generate runs/tiny --prompt 'ROMEO:' --max-tokens 200 --temperature 0.8 --top-k 40"};
  }

  void run(const World& world) const override {
    check_flags();
    const proto::Config asked = read_overrides("generate", overrides_, keys_);
    std::unique_ptr<StoredModel> source = open_model(model_);
    // Cached latents need whole matrices. Otherwise an adapter stays apart, since bf16 weights would lose
    // some of it.
    if (source->model().latent()) source = merge_adapter(std::move(source));
    const ModelSpec& model = source->model();
    Prompt prompt =
        ids_ ? prompt_of_ids(*ids_) : prompt_of_text(text_.value_or(""), *source, asked.data(), chat_);
    std::optional<Conversation> conversation;
    if (chat_) {
      conversation.emplace(source->folder(), asked.data(), *prompt.tokenizer, system_);
      std::ranges::copy(conversation->end_ids(), std::inserter(prompt.stops, prompt.stops.end()));
      prompt.is_empty = true;
      if (text_) prompt.ids = conversation->ask(*text_);
    }
    const bool has_turns = conversation && !text_;
    const int64_t wanted = has_turns ? 0 : tokens_to_add(model, prompt.ids);

    const proto::Cluster cluster = gather_cluster(world, asked);
    proto::Job job;
    *job.mutable_config() = choose_backend(asked, cluster).config;
    job.mutable_config()->mutable_train()->set_attention(proto::ATTENTION_KERNEL_KERF);  // so a seed repeats
    job.mutable_plan()->add_threads(asked.train().has_threads() ? asked.train().threads()
                                                                : share_cores(cluster).front());
    const Backend backend(job, world);
    constexpr int64_t kLongestConversation = 32768;
    // The last new token is never read.
    const int64_t positions = has_turns ? std::min<int64_t>(model.max_positions(), kLongestConversation)
                                        : std::ssize(prompt.ids) + std::max<int64_t>(0, wanted - 1);
    Decoder decoder(model, backend.device(), compute_type(job.config()), positions);
    load_weights(*source, backend.device(), decoder.store());
    std::vector<int32_t> read;
    if (!has_turns) stream(decoder, prompt, wanted, read);
    while (conversation && has_turns) {
      const std::optional<std::string> line = read_user_turn();
      if (!line) break;
      prompt.ids = conversation->ask(*line);
      const int64_t room = positions + 1 - std::ssize(prompt.ids);
      if (room < 1) throw InputError("the conversation has outgrown its {}", counted(positions, "position"));
      conversation->hear(stream(decoder, prompt, std::min(room, tokens_to_add(model, prompt.ids)), read));
    }
  }

 private:
  void check_flags() const {
    if (chat_ && ids_) throw InputError("--chat takes text, and not --ids");
    if (system_ && !chat_) throw InputError("--system needs --chat");
    if (!chat_ && text_.has_value() == ids_.has_value()) throw InputError("give either --prompt or --ids");
    if (max_tokens_.value_or(0) < 0) throw InputError("--max-tokens must be at least 0");
    if (!std::isfinite(sampling_.temperature) || sampling_.temperature < 0)
      throw InputError("--temperature must be a number, and at least 0");
    if (sampling_.top_k < 0) throw InputError("--top-k must be at least 0");
    if (std::isnan(sampling_.top_p) || sampling_.top_p <= 0 || sampling_.top_p > 1)
      throw InputError("--top-p must be above 0, and at most 1");
  }

  int64_t tokens_to_add(const ModelSpec& model, std::span<const int32_t> ids) const {
    for (const int32_t id : ids) {
      if (id < 0 || id >= model.vocab())
        throw InputError("the prompt has the id {}, but the model's vocabulary is {}", id, model.vocab());
    }
    const int64_t given = std::ssize(ids);
    constexpr int64_t kUsualTokens = 256;
    constexpr int64_t kLongestSequence = 1 << 24;
    const int64_t room = model.max_positions() + 1 - given;
    const int64_t wanted = max_tokens_.value_or(room > 0 ? std::min(kUsualTokens, room) : kUsualTokens);
    if (given + wanted > kLongestSequence)
      throw InputError("--max-tokens {} makes a sequence of more than {} tokens", wanted, kLongestSequence);
    if (std::max<int64_t>(1, wanted) <= room) return wanted;
    const std::string excess =
        fmt::format("the prompt's {} and {} more pass the model's {}", counted(given, "token"), wanted,
                    counted(model.max_positions(), "position"));
    if (model.position() == proto::POSITION_LEARNED) {
      throw InputError("{}, each of which is learned; shorten the prompt, or lower --max-tokens", excess);
    }
    fmt::print(stderr, "kerf: note: {}, beyond which it was not trained\n", excess);
    return wanted;
  }

  // Returns the new text. `read` is what the decoder has read: a template may rewrite earlier turns, and then
  // it starts again.
  std::string stream(Decoder& decoder, const Prompt& prompt, int64_t wanted,
                     std::vector<int32_t>& read) const {
    const Stopwatch stopwatch;
    if (read.size() >= prompt.ids.size() || !std::equal(read.begin(), read.end(), prompt.ids.begin())) {
      decoder.restart();
      read.clear();
    }
    std::span<const float> logits = decoder.read(std::span(prompt.ids).subspan(read.size()));
    read = prompt.ids;
    std::string text;
    const double prompt_seconds = stopwatch.seconds();
    int64_t count = 0;
    while (count < wanted) {
      const int32_t id = sample(logits, sampling_, count);
      if (prompt.stops.contains(id)) break;
      const std::string shown = prompt.show(id, count);
      print_now(shown);
      text += shown;
      if (++count < wanted) logits = decoder.read(std::span(&read.emplace_back(id), 1));
    }
    print_now("\n");
    if (!stats_) return text;
    fmt::print(
        stderr,
        R"({{"prompt_tokens": {}, "prompt_seconds": {}, "new_tokens": {}, "new_seconds": {}, "cache_bytes": {}}})"
        "\n",
        prompt.ids.size(), prompt_seconds, count, stopwatch.seconds() - prompt_seconds,
        decoder.cache_bytes());
    return text;
  }

  std::string model_;
  const std::vector<std::string> keys_{"train.device",      "train.dtype",    "train.instruction_set",
                                       "train.threads",     "data.tokenizer", "data.bos",
                                       "data.chat_template"};
  std::vector<std::string> overrides_;
  std::optional<std::string> text_;
  std::optional<std::string> ids_;
  std::optional<int> max_tokens_;
  Sampling sampling_;
  std::optional<std::string> system_;
  bool chat_ = false;
  bool stats_ = false;
};

}  // namespace

std::unique_ptr<Command> generate_command() {
  return std::make_unique<GenerateCommand>();
}

}  // namespace kerf
