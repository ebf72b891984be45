"""The page's words for a reader who does not know the field."""

PURCHASES = {
    "user": "customer",
    "took": "bought",
    "next": "in their next order",
    "popular": "bestsellers",
    "revenue": "revenue",
}
ANY_EVENTS = {
    "user": "user",
    "took": "chose",
    "next": "next",
    "popular": "the most popular items",
    "revenue": "value",
}
BASELINES = {
    "popular": "the most popular items",
    "recently_popular": "the items most popular lately",
    "cooccurrence": "what others took with their latest items",
    "own_frequent": "their own most frequent items",
    "own_latest": "their own latest items",
    "title_neighbours": "items with similar titles",
    "basket_cosine": "what shares baskets with the cart",
    "same_intent": "popular items of the same category",
}
PLACEMENTS = {
    "next": "The home page",
    "discover": "New to you",
    "again": "Have it again",
    "cart": "Goes with the cart",
    "similar": "Similar items",
    "trending": "For a new visitor",
}


def of_100(share: float) -> str:
    """A whole number, unless that would turn some into none or most into all."""
    rounded = round(100 * share)
    if rounded == 0 and share > 0:
        return "under 1"
    return "over 99" if rounded == 100 and share < 1 else str(rounded)


def share(value: float) -> str:
    return f"{of_100(value)}%"
