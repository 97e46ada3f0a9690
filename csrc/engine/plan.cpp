#include "engine/plan.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace gpuprobe::engine {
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

}  // namespace

Plan::Plan(std::vector<MetricId> metrics, const Subset& wanted) : metrics_(std::move(metrics)) {
  const auto is_unknown = [](MetricId id) { return id >= metric_count(); };
  if (metrics_.size() > kMostMetrics || std::any_of(metrics_.begin(), metrics_.end(), is_unknown)) {
    throw std::invalid_argument("no such metrics");
  }
  std::vector<const Term*> terms;
  for (std::size_t i = 0; i < metrics_.size(); ++i) {
    const Recipe& recipe = metric(metrics_[i]).recipe;
    if (wanted[i]) terms.push_back(&recipe.term);
    if (wanted[i] && recipe.fallback.source) terms.push_back(&recipe.fallback);
  }
  for (const Term* first : terms) {
    if (place_of(*first).step < steps_.size()) continue;
    const std::size_t start = keys_.size();
    for (const Term* term : terms) {
      if (term->source != first->source) continue;
      keys_.push_back(term->key);
      if (term->added_key != Term::kNoKey) keys_.push_back(term->added_key);
    }
    steps_.push_back({first->source, start, keys_.size() - start});
  }
  if (keys_.size() > nvml::kMostKeys) throw std::length_error("a plan has too many keys");

  for (std::size_t i = 0; i < metrics_.size(); ++i) {
    if (!wanted[i]) continue;
    const Metric& row = metric(metrics_[i]);
    (row.is_slow() ? slow_ : quick_)
        .push_back({i, &row, place_of(row.recipe.term), place_of(row.recipe.fallback)});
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

void Plan::read(Device& device, Lane lane, GpmSamples& gpm, Reading* readings,
                const nvml::Library* through) const {
  Reading answers[nvml::kMostKeys];
  std::bitset<nvml::kMostKeys> has_run;

  // A step runs when a metric first needs it, so a fallback that nobody needs never does.
  const auto evaluate = [&](const Term& term, const Place& place) {
    if (!has_run[place.step]) {
      has_run[place.step] = true;
      const Step& step = steps_[place.step];
      Reading* results = answers + step.first;
      const Status status = device.ask(
          [&](const nvml::Target& target) {
            return step.source->read({target, gpm, &keys_[step.first], results, step.count});
          },
          through);
      if (!nvml::ok(status)) std::fill_n(results, step.count, Reading::failed(status));
    }
    Reading reading = answers[place.key];
    if (term.added_key != Term::kNoKey) {
      if (!nvml::ok(answers[place.added_key].status)) return answers[place.added_key];
      reading.value += answers[place.added_key].value;
    }
    reading.value /= term.per_unit;
    return reading;
  };

  for (const Output& output : outputs(lane)) {
    const Recipe& recipe = output.row->recipe;
    Reading reading = evaluate(recipe.term, output.term);
    if (recipe.fallback.source && calls_for_fallback(reading.status)) {
      const Reading other = evaluate(recipe.fallback, output.fallback);
      if (!nvml::is_lacking(other.status)) reading = other;
    }
    readings[output.position] = checked(*output.row, reading);
  }
}

void read_directly(const Plan& plan, Device* const* devices, std::size_t count, Reading* readings) {
  const std::size_t width = plan.metrics().size();
  std::vector<GpmSamples> samples(plan.uses(Lane::kSlow) ? count : 0);
  for (std::size_t i = 0; i < samples.size(); ++i) plan.begin(*devices[i], samples[i]);
  for (std::size_t i = 0; i < samples.size(); ++i) {
    plan.read(*devices[i], Lane::kSlow, samples[i], readings + i * width);
  }
  // Last, so that they are the newest.
  GpmSamples unused;
  for (std::size_t i = 0; i < count; ++i) {
    plan.read(*devices[i], Lane::kQuick, unused, readings + i * width);
  }
}

}  // namespace gpuprobe::engine
