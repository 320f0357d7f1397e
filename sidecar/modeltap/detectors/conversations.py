"""Links the calls of one conversation, so that detectors do not count them as independent."""

from msgspec import Struct, structs

from modeltap.features.inputs import get_history_hash
from modeltap.records import Observation, Request
from modeltap.util.bounded_dict import put_bounded

MAX_LINKS = 1800  # up to three a call; a turn that comes later than that starts a conversation
_TURN_BITS = 12
_MAX_TURN_INDEX = (1 << _TURN_BITS) - 1


class ConversationTracker(Struct):
    count: int = 0
    # From a hash by which a later turn can name a call, to the call's conversation and turn index.
    # Conversation 0 marks a call that has been continued: a second continuation is a branch.
    links: dict[int, int] = {}

    def label_observation(self, observation: Observation) -> Observation:
        """Return `observation` with its `conversation` and `turn_index` set."""
        request, reply = observation.request, observation.reply
        if not (request and reply):
            return observation
        if (link := self.links.get(request.parent or 0)) is not None:
            self.links[request.parent or 0] = link & _MAX_TURN_INDEX
        elif request.follows in self.links and self._record_history(request):
            link = self.links.get(request.follows or 0)  # truncated or provider-held history
        if link is None:
            conversation, turn_index = 0, int(request.follows_tool)
        else:
            conversation, previous_index = divmod(link, 1 << _TURN_BITS)
            turn_index = min(previous_index + 1, _MAX_TURN_INDEX)
        if not conversation:
            conversation = self.count = self.count + 1
        continued = request.follows if request.follows in self.links else None
        for key in request.link, request.turn, reply.id, continued:
            if key:
                put_bounded(self.links, key, conversation << _TURN_BITS | turn_index, MAX_LINKS)
        return structs.replace(observation, conversation=conversation, turn_index=turn_index)

    def _record_history(self, request: Request) -> bool:
        """Return whether the history is new. One that recurs is few-shot examples."""
        if not (history_hash := get_history_hash(request.inputs)):
            return True
        is_new = history_hash not in self.links
        put_bounded(self.links, history_hash, 0, MAX_LINKS)
        return is_new
