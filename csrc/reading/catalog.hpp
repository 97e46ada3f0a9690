// The catalog of metrics. Everything that handles metrics, in C++ and in Python, follows its rows.
#pragma once

#include <cstddef>
#include <vector>

#include "nvml/sources/source.hpp"

namespace gpuprobe::reading {

enum class Kind {
  kGauge,    // A level.
  kCounter,  // A total that only grows, until the driver is reloaded.
  kFlags,    // A set of bits.
};

// One way to get a figure: a source's answer for `key`, plus that for `added_key`, over `per_unit`.
struct Term {
  static constexpr unsigned kNoKey = ~0U;

  const nvml::Source* source = nullptr;
  unsigned key = 0;
  unsigned added_key = kNoKey;
  double per_unit = 1;  // How many of the driver's units make one of ours.
};

// How a metric is read. Each method gives a copy with one more detail, so that a row reads aloud.
struct Recipe {
  Term term;
  Term fallback{};
  double period = 0;
  double usual_cost = 0;
  double least = -std::numeric_limits<double>::max();
  double most = std::numeric_limits<double>::max();

  constexpr Recipe per(double units) const {
    Recipe recipe = *this;
    recipe.term.per_unit = units;
    return recipe;
  }
  constexpr Recipe plus(unsigned key) const {
    Recipe recipe = *this;
    recipe.term.added_key = key;
    return recipe;
  }
  // Another way to the same figure, for a card or a driver that lacks the first.
  constexpr Recipe or_else(const Recipe& other) const {
    Recipe recipe = *this;
    recipe.fallback = other.term;
    return recipe;
  }
  // The longest stretch of the past, in seconds, that the sensor's value stands for.
  constexpr Recipe covering(double seconds) const {
    Recipe recipe = *this;
    recipe.period = seconds;
    return recipe;
  }
  // The seconds that an H100 takes over it, which stand until the device's own are measured.
  constexpr Recipe costing(double seconds) const {
    Recipe recipe = *this;
    recipe.usual_cost = seconds;
    return recipe;
  }
  // A value outside these bounds is the driver's way of saying that there is none.
  constexpr Recipe within(double lowest, double highest) const {
    Recipe recipe = *this;
    recipe.least = lowest;
    recipe.most = highest;
    return recipe;
  }
};

struct Unit {
  const char* name;
  double most;  // Beyond this, in either direction, a figure is impossible.
};

struct Metric {
  const char* name;
  Unit unit;
  Kind kind;
  double interval;  // A sampler's default, in seconds.
  Recipe recipe;
  const char* about;

  bool waits() const { return recipe.term.source->waits; }
  // Reading the two together costs no more than reading one.
  bool shares_cost_with(const Metric& other) const {
    const nvml::Source* source = recipe.term.source;
    return this == &other || (source == other.recipe.term.source && !source->charges_by_key);
  }
  // Its value is of the time since the reading before, and not of the moment.
  bool looks_back() const { return recipe.term.source->begin != nullptr; }
};

// A metric's position in the catalog.
using MetricId = std::size_t;
constexpr std::size_t kMostMetrics = 128;

std::size_t metric_count();
const Metric& metric(MetricId id);

// What a power history is made of.
extern const MetricId kEnergy, kPower, kPowerInstant, kPowerAverage, kPowerLimit,
    kPowerLimitDefault;

}  // namespace gpuprobe::reading
