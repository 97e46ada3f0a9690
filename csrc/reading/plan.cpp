#include "reading/plan.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace gpuprobe::reading {
namespace {

// Never after an error that may pass: the fallback would then hide a fault.
bool calls_for_fallback(Status status) {
  return nvml::is_lacking(status) || status == NVML_ERROR_NO_PERMISSION;
}

Reading checked(const Metric& row, const Reading& reading) {
  if (!nvml::ok(reading.status)) return reading;
  if (reading.value < row.recipe.least || reading.value > row.recipe.most)
    return Reading::failed(NVML_ERROR_NOT_SUPPORTED);
  return std::abs(reading.value) <= row.unit.most ? reading : Reading::failed(nvml::kImpossible);
}

std::optional<Reading> reusable(const Device& device, MetricId id, Reuse reuse, double now) {
  const bool is_by_period = reuse.within_period && device.cost(id).is_costly();
  const double max_age = is_by_period ? metric(id).recipe.period : reuse.max_age;
  return max_age > 0 ? device.recent(id).find(now - max_age) : std::nullopt;
}

// When a call of this process that took long last ended.
std::atomic<double> last_long_call{-os::kNever};

}  // namespace

Plan::Plan(std::vector<MetricId> metrics, const Subset& wanted) : metrics_(std::move(metrics)) {
  const auto is_unknown = [](MetricId id) { return id >= metric_count(); };
  if (metrics_.size() > kMostMetrics || std::any_of(metrics_.begin(), metrics_.end(), is_unknown)) {
    throw std::invalid_argument("no such metrics");
  }
  std::vector<std::pair<const Term*, MetricId>> terms;
  for (std::size_t i = 0; i < metrics_.size(); ++i) {
    const Recipe& recipe = metric(metrics_[i]).recipe;
    if (wanted[i]) terms.emplace_back(&recipe.term, metrics_[i]);
    if (wanted[i] && recipe.fallback.source) terms.emplace_back(&recipe.fallback, metrics_[i]);
  }
  for (const auto& first : terms) {
    const nvml::Source* source = first.first->source;
    if (place_of(*first.first).step < steps_.size()) continue;
    const std::size_t start = keys_.size();
    for (const auto& [term, owner] : terms) {
      if (term->source != source) continue;
      keys_.push_back(term->key);
      if (term->added_key != Term::kNoKey) keys_.push_back(term->added_key);
      owners_.resize(keys_.size(), owner);
    }
    steps_.push_back({source, start, keys_.size() - start});
  }
  if (keys_.size() > nvml::kMostKeys) throw std::length_error("a plan has too many keys");

  for (std::size_t i = 0; i < metrics_.size(); ++i) {
    if (!wanted[i]) continue;
    const Metric& row = metric(metrics_[i]);
    (row.waits() ? slow_ : quick_)
        .push_back(
            {i, metrics_[i], &row, place_of(row.recipe.term), place_of(row.recipe.fallback)});
  }
}

Plan::Place Plan::place_of(const Term& term) const {
  std::size_t step = 0;
  while (step < steps_.size() && steps_[step].source != term.source) ++step;
  const auto find = [&](unsigned key) {
    std::size_t at = step < steps_.size() ? steps_[step].first : keys_.size();
    while (at < keys_.size() && keys_[at] != key) ++at;
    return at;
  };
  return {step, find(term.key), find(term.added_key)};
}

void Plan::begin(Device& device, GpmSamples& gpm) const {
  for (const Step& step : steps_) {
    if (!step.source->begin) continue;
    device.ask([&](const nvml::Target& target) { return step.source->begin(target, gpm); });
  }
}

// One reading of one device. A call is made when a metric first needs it, so a fallback that nobody
// needs never is.
template <bool is_timed>
class Plan::Pass {
 public:
  Pass(const Plan& plan, Device& device, GpmSamples& gpm, const nvml::Library* through, double now)
      : plan_(plan), device_(device), gpm_(gpm), through_(through), now_(now) {}

  double now() const { return now_; }

  Reading read(const Output& output) {
    const Recipe& recipe = output.row->recipe;
    Reading reading = evaluate(recipe.term, output.term);
    double seconds = seconds_[output.term.key];
    if (recipe.fallback.source && calls_for_fallback(reading.status)) {
      const Reading other = evaluate(recipe.fallback, output.fallback);
      if (!nvml::is_lacking(other.status)) reading = other;
      seconds += seconds_[output.fallback.key];
    }
    reading = checked(*output.row, reading);
    if constexpr (is_timed) {
      reading.time = asked_at_[output.term.key];
      device_.take(output.id, reading, seconds, now_);
    } else {
      reading.time = now_;
      device_.take_untimed(output.id, reading);
    }
    return reading;
  }

 private:
  Reading evaluate(const Term& term, const Place& place) {
    if (!is_answered_[place.key]) {
      const Step& step = plan_.steps_[place.step];
      step.source->charges_by_key ? ask_by_cost(step, place.key) : ask_all(step);
    }
    Reading reading = answers_[place.key];
    if (term.added_key != Term::kNoKey) {
      if (!nvml::ok(answers_[place.added_key].status)) return answers_[place.added_key];
      reading.value += answers_[place.added_key].value;
    }
    reading.value /= term.per_unit;
    return reading;
  }

  void ask_all(const Step& step) {
    const double asked_at = now_;
    const double seconds = call(step, &plan_.keys_[step.first], answers_ + step.first, step.count,
                                plan_.owners_[step.first]);
    for (std::size_t at = step.first; at < step.first + step.count; ++at)
      note(at, asked_at, seconds);
  }

  // The cheap keys go together. A costly metric's go alone, which also shows what they cost.
  GPUPROBE_APART void ask_by_cost(const Step& step, std::size_t needed) {
    const MetricId owner = plan_.owners_[needed];
    const bool is_alone = device_.cost(owner).is_costly();
    std::size_t places[nvml::kMostKeys];
    unsigned keys[nvml::kMostKeys] = {};
    Reading results[nvml::kMostKeys];
    std::size_t count = 0;
    for (std::size_t at = step.first; at < step.first + step.count; ++at) {
      const MetricId other = plan_.owners_[at];
      const bool joins = !is_alone && !is_answered_[at] && !device_.cost(other).is_costly();
      if (other != owner && !joins) continue;
      places[count] = at;
      keys[count++] = plan_.keys_[at];
    }
    const double asked_at = now_;
    const double seconds = call(step, keys, results, count, owner);
    for (std::size_t i = 0; i < count; ++i) {
      answers_[places[i]] = results[i];
      note(places[i], asked_at, seconds);
    }
  }

  // Gives the seconds that it cost. One call ends when the next begins, which halves the timing.
  double call(const Step& step, const unsigned* keys, Reading* results, std::size_t count,
              MetricId owner) {
    const Status status = device_.ask(
        [&](const nvml::Target& target) {
          return step.source->read({target, gpm_, keys, results, count});
        },
        through_);
    if (!nvml::ok(status)) std::fill_n(results, count, Reading::failed(status));
    if constexpr (!is_timed) return 0;
    const double asked_at = std::exchange(now_, os::now());
    const double seconds = now_ - asked_at - gpm_.take_sleep();
    if (seconds < kCostly) return seconds;
    // A cheap call that queued behind another of ours is not charged for that.
    const double since_other = now_ - last_long_call.exchange(now_);
    return device_.cost(owner).is_costly() ? seconds : std::clamp(since_other, 0.0, seconds);
  }

  void note(std::size_t key, double asked_at, double seconds) {
    is_answered_[key] = true;
    asked_at_[key] = asked_at;
    seconds_[key] = seconds;
  }

  const Plan& plan_;
  Device& device_;
  GpmSamples& gpm_;
  const nvml::Library* const through_;
  double now_;
  // By key. The arrays are left uninitialised until it is answered.
  std::bitset<nvml::kMostKeys> is_answered_;
  Reading answers_[nvml::kMostKeys];
  double asked_at_[nvml::kMostKeys];
  double seconds_[nvml::kMostKeys];
};

void Plan::read(Device& device, workers::Lane lane, GpmSamples& gpm, Reading* readings, Reuse reuse,
                const nvml::Library* through) const {
  Pass<true> pass(*this, device, gpm, through, os::now());
  for (const Output& output : outputs(lane)) {
    const std::optional<Reading> recent = reusable(device, output.id, reuse, pass.now());
    readings[output.position] = recent ? *recent : pass.read(output);
  }
}

GPUPROBE_HOT bool Plan::read_untimed(Device& device, Reading* readings) const {
  const double tick = os::coarse_now();
  double asked_at = tick;
  for (const Output& output : quick_) {
    const double last = device.recent(output.id).asked_at();
    if (last < tick || last == os::kNever || output.id == kEnergy ||
        device.cost(output.id).is_costly())
      return false;
    asked_at = std::max(asked_at, last);
  }
  GpmSamples unused;
  Pass<false> pass(*this, device, unused, nullptr, asked_at);
  for (const Output& output : quick_) readings[output.position] = pass.read(output);
  return true;
}

bool Plan::recall(const Device& device, workers::Lane lane, double max_age,
                  Reading* readings) const {
  if (max_age <= 0) return false;
  const double oldest = os::now() - max_age;
  for (const Output& output : outputs(lane)) {
    const std::optional<Reading> recent = device.recent(output.id).find(oldest);
    if (!recent) return false;
    readings[output.position] = *recent;
  }
  return true;
}

double Plan::cost(const Device& device, workers::Lane lane, Reuse reuse) const {
  double seconds = 0;
  for (const Output& output : outputs(lane)) {
    const Cost& cost = device.cost(output.id);
    if (cost.is_costly() && !reusable(device, output.id, reuse, os::now()))
      seconds += cost.seconds();
  }
  return seconds;
}

void read_directly(const Plan& plan, Device* const* devices, std::size_t count, Reading* readings,
                   Reuse reuse) {
  const std::size_t width = plan.metrics().size();
  std::vector<GpmSamples> samples(plan.uses(workers::Lane::kSlow) ? count : 0);
  for (std::size_t i = 0; i < count && !samples.empty(); ++i) {
    if (!plan.recall(*devices[i], workers::Lane::kSlow, reuse.max_age, readings + i * width))
      plan.begin(*devices[i], samples[i]);
  }
  for (std::size_t i = 0; i < count && !samples.empty(); ++i) {
    plan.read(*devices[i], workers::Lane::kSlow, samples[i], readings + i * width, reuse);
  }
  // Last, so that they are the newest.
  GpmSamples unused;
  for (std::size_t i = 0; i < count; ++i) {
    if (reuse.max_age > 0 || !plan.read_untimed(*devices[i], readings + i * width))
      plan.read(*devices[i], workers::Lane::kQuick, unused, readings + i * width, reuse);
  }
}

namespace {

// Never destroyed, since threads may use them during the exit.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): only for want of memory.
const auto* const kSinglePlans = [] {
  auto* plans = new std::vector<std::shared_ptr<const Plan>>;
  for (MetricId id = 0; id < metric_count(); ++id)
    plans->push_back(std::make_shared<Plan>(std::vector{id}));
  return plans;
}();

}  // namespace

const std::shared_ptr<const Plan>& plan_of(MetricId id) { return (*kSinglePlans)[id]; }

Reading read_directly(const Plan& of_one_metric, Device& device) {
  Device* const devices[] = {&device};
  Reading reading{};
  if (of_one_metric.uses(workers::Lane::kSlow) || !of_one_metric.read_untimed(device, &reading))
    read_directly(of_one_metric, devices, 1, &reading);
  return reading;
}

}  // namespace gpuprobe::reading
