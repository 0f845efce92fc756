// A map from byte strings that forgets its least recently used entries.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace braze {

// Its owner locks it. Finding allocates nothing.
template <typename T>
class Lru {
 public:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<const T>>>;

  std::shared_ptr<const T> find(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  // Keeps the old value if the key is there already.
  void insert(std::string_view key, std::shared_ptr<const T> value) {
    if (index_.contains(key)) return;
    Entries entry;
    entry.emplace_back(key, std::move(value));
    index_.emplace(entry.front().first, entry.begin());
    entries_.splice(entries_.begin(), entry);
  }

  // Returns what it evicts, for the owner to destroy once it has unlocked.
  [[nodiscard]] Entries trim(size_t capacity) {
    Entries evicted;
    while (entries_.size() > capacity) {
      index_.erase(entries_.back().first);
      evicted.splice(evicted.begin(), entries_, std::prev(entries_.end()));
    }
    return evicted;
  }

 private:
  Entries entries_;  // The most recent first.
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace braze
