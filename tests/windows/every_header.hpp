#pragma once

#include <sennit/attention.hpp>
#include <sennit/conv.hpp>
#include <sennit/dense.hpp>
#include <sennit/distributed.hpp>
#include <sennit/io.hpp>
#include <sennit/model.hpp>
#include <sennit/partition.hpp>
#include <sennit/quantised.hpp>
#include <sennit/rnn.hpp>
#include <sennit/schedule.hpp>
#include <sennit/train.hpp>
