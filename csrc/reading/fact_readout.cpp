#include "reading/fact_readout.hpp"

namespace gpuprobe::reading {
namespace {

// Either GPU of a pair can hang a call, so a pair has a worker of its own and holds up neither's.
workers::WorkerId worker_for(const FactQuery& question) {
  if (!question.gpu) return {workers::kWholeDriver, workers::Lane::kSlow};
  const workers::WorkerId own = question.gpu->worker(workers::Lane::kQuick);
  if (!question.peer) return own;
  return {((own.gpu + 1) << 32) ^ question.peer->worker(workers::Lane::kQuick).gpu,
          workers::Lane::kSlow};
}

}  // namespace

void FactReadout::start() {
  std::vector<Order> orders;
  orders.reserve(questions_.size());
  for (std::size_t job = 0; job < questions_.size(); ++job)
    orders.push_back({job, worker_for(questions_[job])});
  post(orders);
}

Status FactReadout::read(std::size_t job, nvml::FactValue& value) {
  const FactQuery& question = questions_[job];
  const auto read_of = [&](const nvml::Subject& subject) {
    value.clear();
    return question.fact.read(subject, value);
  };
  if (!question.gpu)
    return nvml::Lease().run([&](const nvml::Lease& lease) { return read_of({lease.library()}); });
  return question.gpu->ask([&](const nvml::Target& one) {
    if (!question.peer) return read_of({one.nvml, one.handle});
    return question.peer->ask(
        [&](const nvml::Target& other) { return read_of({one.nvml, one.handle, other.handle}); });
  });
}

}  // namespace gpuprobe::reading
