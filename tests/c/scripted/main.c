/*
 * Follows a script on DPDK's public API, and prints all that the driver shows of itself. Two
 * drivers that behave alike print the same.
 */
#include <ctype.h>

#include "script.h"

struct pollux_sim *sim;
static char *words[32];
static int word_count;

char *text(const char *key)
{
	size_t length = strlen(key);

	for (int i = 1; i < word_count; i++)
		if (strncmp(words[i], key, length) == 0 && words[i][length] == '=')
			return words[i] + length + 1;
	return NULL;
}

uint64_t number(const char *key, uint64_t otherwise)
{
	return text(key) ? strtoull(text(key), NULL, 0) : otherwise;
}

uint64_t flags(const char *key, const char *(*name_of)(uint64_t bit))
{
	uint64_t all = 0;

	for (const char *name = text(key); name && *name; name += *name == '|') {
		size_t length = strcspn(name, "|");
		uint64_t bit = 1;

		for (; bit; bit <<= 1) {
			const char *known = name_of(bit);

			if (known && strlen(known) == length && strncmp(known, name, length) == 0)
				break;
		}
		CHECK(bit != 0);
		all |= bit;
		name += length;
	}
	return all;
}

size_t unhex(const char *digits, void *into, size_t room)
{
	size_t length = 0;

	for (; digits && isxdigit(digits[0]); digits += 2) {
		CHECK(length < room);
		((uint8_t *)into)[length++] = strtoul((char[]){digits[0], digits[1], 0}, NULL, 16);
	}
	return length;
}

void print_hex(const void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++) {
		putchar_unlocked("0123456789abcdef"[((const uint8_t *)bytes)[i] >> 4]);
		putchar_unlocked("0123456789abcdef"[((const uint8_t *)bytes)[i] & 15]);
	}
}

static const struct command *find(const char *verb)
{
	const struct command *tables[] = {port_commands, traffic_commands, control_commands,
					  flow_commands, statistics_commands, timing_commands};

	for (size_t i = 0; i < RTE_DIM(tables); i++)
		for (const struct command *command = tables[i]; command->verb; command++)
			if (strcmp(command->verb, verb) == 0)
				return command;
	return NULL;
}

int main(int argc, char **argv)
{
	char *line = NULL;
	size_t size = 0;

	FILE *script = fopen(argv[--argc], "r");
	CHECK(script != NULL);
	sim = begin(argc, argv);
	CHECK(pollux_sim_record(sim) == 0);
	while (getline(&line, &size, script) > 0) {
		if (line[0] == '#') {
			fputs(line, stdout);
			fflush(stdout);
			continue;
		}
		word_count = 0;
		for (char *word = strtok(line, " \n"); word; word = strtok(NULL, " \n")) {
			CHECK(word_count < (int)RTE_DIM(words));
			words[word_count++] = word;
		}
		if (word_count == 0)
			continue;
		if (strcmp(words[0], "leave") == 0) {
			CHECK(*pollux_sim_breaches(sim) == 0 && puts("# recording") > 0 && !fflush(stdout));
			_Exit(0);
		}
		const struct command *command = find(words[0]);
		CHECK(command != NULL);
		int result = command->run();
		if (result != 0)
			printf("%s returned %d\n", command->verb, result);
	}
	printf("# recording\n%s", pollux_sim_recording(sim));
	CHECK(rte_eth_dev_stop(PORT) == 0 && rte_eth_dev_close(PORT) == 0);
	CHECK(pool == NULL || rte_mempool_full(pool));
	return end(sim);
}
