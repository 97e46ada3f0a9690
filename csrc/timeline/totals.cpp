#include "timeline/totals.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "usage/window.hpp"

namespace gpuprobe::timeline {

using reading::Kind;

Totals::Totals(std::vector<Kind> kinds)
    : kinds_(std::move(kinds)),
      last_(kinds_.size(), {0, nvml::kNoValue, 0, 0}),
      last_known_(last_) {}

void Totals::begin(NameId id, double time) {
  if (id >= names_.size()) names_.resize(id + 1);
  Name& name = names_[id];
  name.open_starts += time;
  if (name.open++ > 0) return;
  name.open_since = name.counted_until = time;
  if (std::exchange(name.is_active, true)) return;
  name.sums.resize(kinds_.size());
  active_.push_back(id);
}

void Totals::end(NameId id, double began_at, double time) {
  Name& name = names_[id];
  const double seconds = time - began_at;
  name.ends[name.count++ % name.ends.size()] = time;
  name.seconds += seconds;
  name.squares += seconds * seconds;
  name.longest = std::max(name.longest, seconds);
  name.open_starts -= began_at;
  if (--name.open > 0) return;
  name.open_starts = 0;
  name.unsettled += std::max(0.0, time - name.counted_until);
}

void Totals::settle(double time) {
  settled_at_ = time = std::max(time, settled_at_);
  const auto settle_one = [&](NameId id) {
    Name& name = names_[id];
    double seconds = std::exchange(name.unsettled, 0);
    if (name.open && time > name.counted_until)
      seconds += time - std::exchange(name.counted_until, time);
    name.covered += seconds;
    for (std::size_t cell = 0; cell < kinds_.size(); ++cell) {
      const double value = last_[cell].value;
      if (std::isnan(value) || time > last_[cell].expires_at) continue;
      name.sums[cell].seconds += seconds;
      if (kinds_[cell] != Kind::kCounter)
        name.sums[cell].integral += (kinds_[cell] == Kind::kFlags ? value != 0 : value) * seconds;
    }
    name.has_changed = true;
    name.is_active = name.open > 0;
    return !name.is_active;
  };
  active_.erase(std::remove_if(active_.begin(), active_.end(), settle_one), active_.end());
}

void Totals::take(const Sample& sample) {
  Sample& last = last_[sample.cell];
  const bool is_same =
      std::isnan(last.value) ? std::isnan(sample.value) : sample.value == last.value;
  if (!is_same || sample.time > last.expires_at) settle(sample.time);
  const Kind kind = kinds_[sample.cell];
  const double rise = sample.value - last.value;
  last = sample;
  if (std::isnan(sample.value)) return;
  last_known_[sample.cell] = sample;
  for (const NameId id : active_) {
    Name& name = names_[id];
    if (!name.open || name.open_since > sample.time) continue;  // It was read outside the span.
    Sum& sum = name.sums[sample.cell];
    sum.peak = usage::highest(kind, sum.peak, sample.value);
    if (kind == Kind::kCounter && rise > 0) sum.integral += rise;
  }
}

}  // namespace gpuprobe::timeline
